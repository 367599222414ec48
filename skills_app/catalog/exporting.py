"""What `skillward export` and `skillward policies export` write."""

import json
from dataclasses import dataclass
from typing import Any

from django.db import transaction

from skills_app.catalog import stored
from skills_app.catalog.sections import ALL_SECTIONS, RULES, CatalogSection
from skills_app.manifests.documents import write_yaml
from skills_app.manifests.forms import in_main_order
from skills_app.manifests.manifest import SkillKind
from skills_app.models import Installation, Skill


@dataclass(frozen=True)
class Export:
    # The value to write as YAML to each path.
    files: dict[str, Any]
    # The paths of the versions that are left out, which an earlier export may have written.
    withdrawn: list[str]
    # The version, as NAME@VERSION, whose files belong in each folder. It is None for one that is left out.
    packages: dict[str, str | None]


def _content(section: CatalogSection) -> dict[str, Any]:
    return {section.name: list(section.read_stored().values())}


def _path_of(version: str) -> str:
    return "skills/{}/{}.skill.yaml".format(*version.split("@"))


def export_catalog() -> Export:
    with transaction.atomic():
        Installation.objects.select_for_update().get()  # Otherwise a change could fall between two files.
        files = {f"{section.name}.yaml": _content(section) for section in ALL_SECTIONS}
        rows = list(stored.exported_versions().values_list("skill__name", "number", "document"))
        every_version = stored.digests()
        names = set(Skill.objects.filter(kind=SkillKind.PACKAGE).values_list("name", flat=True))
    documents = {f"{name}@{number}": document for name, number, document in rows}
    packages = {version for version in every_version if version.partition("@")[0] in names}
    files |= {
        _path_of(each): in_main_order(json.loads(documents[each])) for each in sorted(documents.keys() - packages)
    }
    folders = {f"skills/{each.replace('@', '/')}": each if each in documents else None for each in sorted(packages)}
    return Export(files, sorted(map(_path_of, every_version.keys() - documents.keys() - packages)), folders)


def write_rules() -> str:
    return write_yaml(_content(RULES))
