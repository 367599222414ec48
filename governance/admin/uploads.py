"""A field for files that survive when their form is shown again. A browser never fills in a file input."""

from typing import Any

from django import forms
from django.core import signing
from django.utils.functional import cached_property
from unfold.widgets import UnfoldAdminFileFieldWidget

from skills_app.manifests.documents import SourceFile

_SALT = "kept files"
# Unfold shows only the first of the chosen files.
_SHOW_EVERY_NAME = "$el.closest('label').querySelector('input').value = [...$el.files].map(f => f.name).join(', ')"


class _UploadWidget(UnfoldAdminFileFieldWidget):
    """Unfold's script expects its own widget around every file input."""

    def value_from_datadict(self, data: Any, files: Any, name: str) -> list[SourceFile]:
        if uploads := files.getlist(name) if files else []:
            return [SourceFile(file.name, b"".join(file.chunks())) for file in uploads]
        try:
            kept = signing.loads(data.get(f"{name}-kept", ""), salt=_SALT)
        except signing.BadSignature:
            return []
        return [SourceFile(file_name, content.encode("latin-1")) for file_name, content in kept]


class _UploadsWidget(_UploadWidget):
    allow_multiple_selected = True


class _BoundUploads(forms.BoundField):
    def value(self) -> None:
        return None

    @cached_property
    def kept(self) -> dict[str, str] | None:
        """Returns the names and the content of the files that were sent, unless they are what was refused."""
        if not (self.form.is_bound and self.data) or self.errors or not getattr(self.form, "keeps_files", True):
            return None
        # The page carries the files back, so that the server stores nothing that was never accepted.
        files = [(file.name, file.content.decode("latin-1")) for file in self.data]
        return {
            "names": ", ".join(file.name for file in self.data),
            "content": signing.dumps(files, salt=_SALT, compress=True),
        }


class UploadsField(forms.Field):
    """A file input that is cleaned to a list of SourceFile."""

    bound_field_class = _BoundUploads

    def __init__(self, *, multiple: bool = False, **options: Any) -> None:
        widget = _UploadsWidget(attrs={"x-data": "", "x-on:change": _SHOW_EVERY_NAME}) if multiple else _UploadWidget()
        super().__init__(widget=widget, **options)
