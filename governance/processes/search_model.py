"""Loads the sentence model that SKILLWARD_SEARCH_MODEL names, when a web process starts."""

from pathlib import Path
from typing import TYPE_CHECKING

from governance import environment
from governance.home import StartupError
from governance.installed_packages import check_semantic_extra

if TYPE_CHECKING:
    from skills_app.discovery.search.sentence_model import SentenceModel


def load_search_model() -> "SentenceModel | None":
    if not (path := environment.text("SKILLWARD_SEARCH_MODEL")):
        return None
    check_semantic_extra("SKILLWARD_SEARCH_MODEL")
    from skills_app.discovery.search.sentence_model import ModelFolderError, SentenceModel

    folder = Path(path).expanduser().absolute()
    try:
        return SentenceModel(folder)
    except (ModelFolderError, OSError) as error:
        raise StartupError(
            f"SKILLWARD_SEARCH_MODEL names {folder}, which cannot be used. {str(error).rstrip('.')}.\n"
            "Name a folder with an ONNX sentence model and its tokenizer.json. "
            "To download the default model, run: skillward search-model DIR"
        ) from None
