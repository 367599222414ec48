"""Loads a new item's manifest. The check of a preview stores the result, so that registering need not check again."""

import json
from importlib.metadata import version

from django.conf import settings

from skills_app.formats.jsontext import to_json
from skills_app.imports.drafts import load_draft
from skills_app.infra.encryption import sign
from skills_app.manifests.documents import Document
from skills_app.manifests.findings import Finding, Severity
from skills_app.manifests.loading import LoadedManifest
from skills_app.manifests.manifest import Manifest
from skills_app.messages import packed, unpacked
from skills_app.models import ImportItem

_FIRST_VERSION = "1.0.0"
_RELEASE = version("skillward")


def first_version(item: ImportItem) -> LoadedManifest:
    """Raises SkipError if the item's manifest fails its checks."""
    stored = json.loads(item.checked or "{}")
    if stored.get("basis") != _basis(item):
        return load_draft({"name": item.name, "version": _FIRST_VERSION, **item.document}, settings.LIMITS)
    findings = [Finding(**each | {"severity": Severity(each["severity"])}) for each in unpacked(stored["findings"])]
    return LoadedManifest(Manifest(stored["document"]), findings, Document(None, stored["document"]))


def as_checked(item: ImportItem, loaded: LoadedManifest) -> str:
    findings = packed([finding.as_dict() for finding in loaded.findings])
    return to_json({"basis": _basis(item), "document": loaded.manifest.document, "findings": findings})


def _basis(item: ImportItem) -> str:
    """Signs all that the check depends on. Another release or other limits might refuse what these passed."""
    return sign("checked", _RELEASE, repr(settings.LIMITS), item.name, item.generated)
