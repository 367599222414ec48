"""Turns a text into a vector, with an ONNX sentence model from a folder. It needs the extra `skillward[semantic]`."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

# By default, onnxruntime reports its use to Microsoft. It reads this variable when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from tokenizers import Tokenizer, Truncation

_MAX_TOKENS = 128
# A model knows nothing about a sentence in a script that its tokenizer lacks.
_MAX_UNKNOWN_SHARE = 0.25
_PREFERRED_FILES = ("model_quantized.onnx", "model.onnx")
_INPUTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "input_ids": lambda ids: ids,
    "attention_mask": np.ones_like,
    "token_type_ids": np.zeros_like,
    "position_ids": lambda ids: np.arange(len(ids)),
}
_POOLINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "lasttoken": lambda tokens: tokens[-1],
    "weightedmean": lambda tokens: np.average(tokens, axis=0, weights=np.arange(1, len(tokens) + 1)),
}
# Models differ in how similar they find unrelated texts, from about 0 to 0.8. These sentences measure that.
_UNRELATED = (
    "The train to Lyon leaves at noon.",
    "Convert an image to black and white.",
    "How tall is a giraffe?",
    "Renew my gym membership.",
    "Summarize this legal contract.",
    "She planted tomatoes in the garden.",
    "Restart the printer.",
    "What is the square root of nine?",
)


class ModelFolderError(Exception):
    """The folder holds no model that can be used. The message says why."""


class SentenceModel:
    """Any thread may use it. Each text is computed on the calling thread alone, which leaves other cores to calls."""

    def __init__(self, folder: Path) -> None:
        file = _model_file(folder)
        try:
            self._load(folder, file)
            passages = np.array([self.embed_passage(text) for text in _UNRELATED])
            queries = np.array([self.embed_query(text) for text in _UNRELATED])
        except ModelFolderError:
            raise
        except Exception as error:  # onnxruntime's errors have no narrower base class.
            raise ModelFolderError(f"{file.name} cannot be run: {' '.join(str(error).split())}") from None
        self.dimensions: int = passages.shape[1]
        # A query's product with this is its similarity to a text that has nothing to do with it.
        self.unrelated: np.ndarray = passages.mean(axis=0)
        baseline = (queries @ passages.T)[~np.eye(len(_UNRELATED), dtype=bool)].mean()
        # The difference in similarity between an identical text and an unrelated one.
        self.similarity_range = max(1 - float(baseline), 0.01)

    def _load(self, folder: Path, file: Path) -> None:
        self._pool = _POOLINGS[_pooling(folder)]
        prompts = _read_config(folder / "config_sentence_transformers.json").get("prompts") or {}
        if not (isinstance(prompts, dict) and all(isinstance(each, str | None) for each in prompts.values())):
            raise ModelFolderError("In config_sentence_transformers.json, prompts must map names to texts.")
        self._query_prompt: str = prompts.get("query") or ""
        self._passage_prompt: str = prompts.get("document") or prompts.get("passage") or ""
        try:
            tokenizer = Tokenizer.from_file(folder / "tokenizer.json")
            tokenizer.padding, tokenizer.truncation = None, Truncation(_MAX_TOKENS)
            self._tokenizer = tokenizer.compile()
        except (OSError, ValueError) as error:
            raise ModelFolderError(f"tokenizer.json cannot be read: {error}") from None
        self._unknown_ids = {self._tokenizer.token_to_id(token) for token in ("[UNK]", "<unk>")}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # Its errors are raised too, and its lines are not JSON.
        self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        inputs = self._session.get_inputs()
        self._input_types = {each.name: np.int32 if each.type == "tensor(int32)" else np.int64 for each in inputs}
        if unknown := sorted(self._input_types.keys() - _INPUTS.keys()):
            raise ModelFolderError(f"{file.name} is not a sentence model, since it needs the input {unknown[0]}.")
        outputs = [each.name for each in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]

    def embed_passage(self, text: str) -> np.ndarray:
        return self._embed(self._passage_prompt + text)

    def embed_query(self, text: str) -> np.ndarray:
        return self._embed(self._query_prompt + text)

    def can_read(self, text: str) -> bool:
        ids = self._token_ids(text, add_special_tokens=False)
        return sum(each in self._unknown_ids for each in ids) < _MAX_UNKNOWN_SHARE * len(ids)

    def _token_ids(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        # JSON can hold half of a surrogate pair, which the tokenizer refuses.
        return self._tokenizer.encode(text.encode(errors="replace").decode(), add_special_tokens=add_special_tokens).ids

    def _embed(self, text: str) -> np.ndarray:
        """Returns a vector of length 1. Texts are not batched, since a quantized model's result would then vary."""
        ids = np.array(self._token_ids(text))
        inputs = {name: _INPUTS[name](ids).astype(kind)[np.newaxis] for name, kind in self._input_types.items()}
        output = self._session.run([self._output], inputs)[0][0].astype(np.float32)
        vector = self._pool(output) if output.ndim == 2 else output
        return (vector / max(np.linalg.norm(vector), 1e-12)).astype(np.float32)


def _model_file(folder: Path) -> Path:
    if not folder.is_dir():
        raise ModelFolderError("It is not a folder.")
    files = sorted([*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")])
    preferred = [file for name in _PREFERRED_FILES for file in files if file.name == name]
    if not files:
        raise ModelFolderError("It has no .onnx file, and no folder onnx with one.")
    if len(files) > 1 and not preferred:
        names = ", ".join(file.name for file in files)
        raise ModelFolderError(f"It has several models: {names}. Rename the one to use to model.onnx.")
    if not (folder / "tokenizer.json").is_file():
        raise ModelFolderError("It has no tokenizer.json.")
    return (preferred or files)[0]


def _pooling(folder: Path) -> str:
    """Reads both forms of sentence-transformers' setting: "pooling_mode": "cls", and "pooling_mode_cls_token": true."""
    config = _read_config(folder / "1_Pooling/config.json")
    switched_on = [key.split("_")[2] for key, value in config.items() if key.startswith("pooling_mode_") and value]
    mode = config.get("pooling_mode") or switched_on or "mean"
    # mean_sqrt_len_tokens differs from the mean only in length, which is discarded.
    name = (mode if isinstance(mode, str) else " and ".join(mode)).removesuffix("_sqrt_len_tokens")
    if name not in _POOLINGS:
        raise ModelFolderError(f"1_Pooling/config.json asks for {name}. Use one of: {', '.join(_POOLINGS)}.")
    return name


def _read_config(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (OSError, TypeError, ValueError) as error:
        raise ModelFolderError(f"{file} cannot be read as a JSON object: {error}") from None
