"""Downloads the default model for search by meaning."""

import hashlib
import shlex
import shutil
from pathlib import Path

import click

from governance.cli.output import show, tell
from governance.installed_packages import check_semantic_extra

_REPOSITORY, _COMMIT = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
# The model comes last, so a folder that has it is complete.
_SHA256_BY_FILE = {
    "tokenizer.json": "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
    "onnx/model_quantized.onnx": "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
}
# A server would read these too, and they can only be another model's.
_OTHER_MODELS_FILES = ("*.onnx", "onnx/*.onnx", "1_Pooling/config.json", "config_sentence_transformers.json")
_STAGING = ".skillward-download"


@click.command("search-model")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def search_model(folder: Path) -> None:
    """Download the default model for search by meaning (24 MB) from huggingface.co into DIR."""
    check_semantic_extra("Search by meaning")
    folder = folder.expanduser().absolute()
    try:
        _refuse_another_model(folder)
        missing = [name for name in _SHA256_BY_FILE if not (folder / name).exists()]
        if missing:
            tell(f"Downloading {_REPOSITORY}.")
            _download(missing, folder)
    except OSError as error:
        raise click.ClickException(f"{folder} cannot be used: {error.strerror}.") from None
    show(f"The model is {'now' if missing else 'already'} in {folder}.")
    tell(f"Next: start the server with SKILLWARD_SEARCH_MODEL={shlex.quote(str(folder))}")


def _is_default(folder: Path, name: str) -> bool:
    if name not in _SHA256_BY_FILE:
        return False
    with (folder / name).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == _SHA256_BY_FILE[name]


def _refuse_another_model(folder: Path) -> None:
    for file in (file for pattern in (*_SHA256_BY_FILE, *_OTHER_MODELS_FILES) for file in folder.glob(pattern)):
        if not _is_default(folder, file.relative_to(folder).as_posix()):
            raise click.ClickException(
                f"{file} is not a file of the default model, so nothing was changed. "
                "Choose another folder, or remove the file."
            )


def _download(names: list[str], folder: Path) -> None:
    """Moves each file into place only after its checksum has been compared."""
    from huggingface_hub import hf_hub_download

    (staging := folder / _STAGING).mkdir(parents=True, exist_ok=True)
    try:
        for name in names:
            try:
                hf_hub_download(_REPOSITORY, name, revision=_COMMIT, local_dir=staging, token=False)
            except Exception as error:  # It raises its own errors and those of its HTTP client.
                raise click.ClickException(
                    f"{name} could not be downloaded: {' '.join(str(error.__cause__ or error).split())}\n"
                    "Check the network, HTTPS_PROXY and HF_ENDPOINT, and run this again. "
                    "Or run it on another machine, and copy the folder."
                ) from None
            if not _is_default(staging, name):
                raise click.ClickException(
                    f"The downloaded {name} has the wrong checksum, and was discarded. "
                    "Check HTTPS_PROXY and HF_ENDPOINT, and run this again."
                )
            (folder / name).parent.mkdir(exist_ok=True)
            (staging / name).replace(folder / name)
    finally:
        shutil.rmtree(staging)
