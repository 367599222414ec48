"""Checks an author's manifests against each other, and resolves the dependencies between them."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path

from semantic_version import Version

from skills_app.limits import Limits
from skills_app.manifests.composition import check_composition, inherited_by
from skills_app.manifests.findings import Finding, Severity
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.steps import in_range
from skills_app.messages import msg, nearest
from skills_app.toolchain.files import LocalManifest, load_paths


@cache
def _foundation() -> list[Manifest]:
    shipped = load_paths([Path(str(files("skills_app.foundation")))], Limits())
    return [local.manifest for local in shipped if local.manifest]


class FileSet:
    """An author's manifests, together with the foundation skills, which every server has."""

    def __init__(self, loaded: list[LocalManifest]) -> None:
        self._loaded, self._by_name = loaded, defaultdict[str, dict[str, Manifest]](dict)
        manifests = [local.manifest for local in loaded if local.manifest]
        own = {manifest.name for manifest in manifests}
        needed = {each["name"] for manifest in manifests for each in manifest.dependencies}
        shipped = [manifest for manifest in _foundation() if manifest.name not in own] if needed - own else []
        for manifest in (*shipped, *manifests):
            self._by_name[manifest.name].setdefault(manifest.version, manifest)
        for local in self.dependencies_first():
            if (written := local.manifest) and self._by_name[written.name][written.version] is written:
                inheriting = Manifest(written.document, inherited_by(written, self.find))
                self._by_name[written.name][written.version] = inheriting

    def find(self, name: str, wanted: str) -> list[Manifest]:
        """Returns the highest version in the range as a list of one, or an empty list. It is passed as a `Find`."""
        numbers = [number for number in self._by_name.get(name, ()) if in_range(number, wanted)]
        return [self._by_name[name][max(numbers, key=Version)]] if numbers else []

    def with_inherited(self, manifest: Manifest) -> Manifest:
        return self._by_name[manifest.name][manifest.version]

    def dependencies_first(self) -> list[LocalManifest]:
        ordered: list[LocalManifest] = []
        pending = list(self._loaded)
        while pending:
            names = {local.manifest.name for local in pending if local.manifest}
            needs = (local.manifest.dependencies if local.manifest else () for local in pending)
            is_ready = [names.isdisjoint(each["name"] for each in needed) for needed in needs]
            is_ready = is_ready if any(is_ready) else [True] * len(pending)  # Other checks report a cycle.
            ordered += [local for local, ready in zip(pending, is_ready, strict=True) if ready]
            pending = [local for local, ready in zip(pending, is_ready, strict=True) if not ready]
        return ordered

    def findings(self, local: LocalManifest) -> list[Finding]:
        if local.loaded is None:
            return local.findings
        manifest = local.loaded.manifest
        found = [
            *self.duplicate_findings(local),
            *self._missing_dependencies(manifest),
            *check_composition(manifest, self.find),
        ]
        return [*local.findings, *map(local.loaded.with_location, found)]

    def duplicate_findings(self, local: LocalManifest) -> list[Finding]:
        manifest, found = local.manifest, []
        duplicates = (other for other in self._loaded if other.manifest and str(other.manifest) == str(manifest))
        for other in duplicates:
            if manifest and other.manifest and other.manifest.digest != manifest.digest:
                cause = msg("{other} is also {version}, with other content.", other=other.path, version=manifest)
                fix = msg("Give one of the two another name or version.")
                found.append(Finding(Severity.ERROR, "given_twice", "/version", cause, fix, str(local.path)))
        return found

    def _missing_dependencies(self, manifest: Manifest) -> list[Finding]:
        found = []
        for index, needed in enumerate(manifest.dependencies):
            name, wanted = needed["name"], needed.get("version", "*")
            if self.find(name, wanted) or not needed.get("required", True):
                continue
            step = next((step for step in manifest.steps if (step.skill, step.range) == (name, wanted)), None)
            path = f"/execution/steps/{step.number - 1}" if step else f"/dependencies/{index}"
            cause = msg("It needs {name} {range}, which is not among these files.", name=name, range=wanted)
            fix = msg("Add its file, or check the server.")
            finding = Finding(Severity.ADVICE, "missing_dependency", path, cause, fix)
            if versions := self._by_name.get(name):
                fix = msg("They have {versions}. Change the range, or add that version.", versions=", ".join(versions))
                finding = replace(finding, severity=Severity.BLOCKER, fix=fix)
            elif close := nearest(name, self._by_name.keys() - {manifest.name}):
                finding = replace(finding, fix=msg("Did you mean {name}? If not, add its file.", name=close[0]))
            found.append(finding)
        return found
