"""Gives the refusals of ordinary actions the file and the line of the entry that caused them."""

import contextlib
from collections.abc import Iterator

from skills_app.catalog.folders import FORBIDDEN, CatalogError
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import Path
from skills_app.manifests.documents import Document
from skills_app.manifests.findings import Finding, ManifestError
from skills_app.messages import msg
from skills_app.schemas.violations import field_name


class Mistakes:
    def __init__(self) -> None:
        self.findings: list[Finding] = []

    @contextlib.contextmanager
    def at(self, entry: Document, *path: str | int) -> Iterator[None]:
        """Notes a refusal in the block and goes on, so that a person sees all of a file's mistakes at once."""
        try:
            yield
        except SkillwardError as error:
            self.add(error, entry, path)

    def add(self, error: SkillwardError, entry: Document, path: Path = ()) -> None:
        if isinstance(error, ManifestError):
            self.findings += error.findings
        elif error.code is not Code.VALIDATION_FAILED:
            code = FORBIDDEN if error.code is Code.FORBIDDEN else "refused"
            self.findings.append(entry.finding(code, path, error.message, error.suggestion))
        else:
            for detail in error.details:
                steps = tuple(int(step) if step.isdecimal() else step for step in detail["path"].split("/")[1:])
                text = msg("{field}: {problem}", field=field_name(steps), problem=detail["message"])
                steps = path or (*steps, *_item_named(entry, steps, detail["message"]))
                self.findings.append(
                    entry.finding("bad_entry", steps, text, detail.get("suggestion", error.suggestion))
                )

    def raise_any(self) -> None:
        """Call it after each section, since the next ones may name what this one failed to make."""
        if self.findings:
            raise CatalogError(self.findings)


def _item_named(entry: Document, path: Path, message: str) -> Path:
    """Returns the index of the item that a message about a whole list quotes."""
    items = entry.value.get(path[0]) if len(path) == 1 else None
    indexes = (index for index, item in enumerate(items) if repr(item) in message) if isinstance(items, list) else ()
    return tuple(indexes)[:1]
