"""Writes real ONNX models that know a few words, in the layouts that exporters use."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# The words of one topic share a vector, and every other word is unknown.
TOPICS = [("rain", "umbrella", "forecast"), ("parcel", "courier", "shipment"), ("invoice", "money", "bill")]
VOCABULARY = ["[UNK]", "[CLS]", *(word for topic in TOPICS for word in topic)]
BERT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def _tokenizer():
    first = [{"SpecialToken": {"id": "[CLS]", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    return {
        "version": "1.0",
        "added_tokens": [],
        # Published tokenizers often pad every text like this, which would add to its mean.
        "padding": {
            "strategy": {"Fixed": 128},
            "direction": "Right",
            "pad_id": 2,
            "pad_type_id": 0,
            "pad_token": "rain",
        },
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": first,
            "pair": [*first, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"[CLS]": {"id": "[CLS]", "ids": [1], "tokens": ["[CLS]"]}},
        },
        "model": {"type": "WordLevel", "vocab": {word: n for n, word in enumerate(VOCABULARY)}, "unk_token": "[UNK]"},
    }


def write_model(
    folder, file="model.onnx", inputs=BERT_INPUTS, kind=TensorProto.INT64, pooled=False, configs=None, slow=False
):
    """A vector has a dimension for each topic, and a last one for [CLS]. If `pooled`, the graph takes the maximum."""
    size = len(TOPICS) + 1
    axes = np.eye(size, dtype=np.float32)
    table = [0 * axes[0], axes[-1] / 2, *(axes[number] for number, topic in enumerate(TOPICS) for _ in topic)]
    nodes = [helper.make_node("Gather", ["table", inputs[0]], ["last_hidden_state"])]
    outputs = [helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, ["batch", "tokens", size])]
    if pooled:
        nodes.append(helper.make_node("ReduceMax", ["last_hidden_state"], ["sentence_embedding"], axes=[1], keepdims=0))
        outputs.append(helper.make_tensor_value_info("sentence_embedding", TensorProto.FLOAT, ["batch", size]))
    constants = {"table": np.array(table)}
    if slow:
        # It adds zero to the result, after tens of milliseconds of arithmetic.
        constants |= {"repeats": np.array([1, 1, 20_000]), "zero": np.float32(0)}
        steps = [("Gather", ["table", inputs[0]]), ("Tile", ["0", "repeats"]), ("Sin", ["1"]), ("ReduceSum", ["2"])]
        steps.append(("Mul", ["3", "zero"]))
        nodes[:1] = [helper.make_node(name, sources, [str(number)]) for number, (name, sources) in enumerate(steps)]
        nodes.append(helper.make_node("Add", ["0", "4"], ["last_hidden_state"]))
    given = [helper.make_tensor_value_info(name, kind, ["batch", "tokens"]) for name in inputs]
    graph = helper.make_graph(
        nodes,
        "tiny",
        given,
        outputs,
        [numpy_helper.from_array(np.array(value), name) for name, value in constants.items()],
    )
    (folder / file).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), folder / file)
    for name, content in {"tokenizer.json": _tokenizer(), **(configs or {})}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder
