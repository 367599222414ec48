"""Saves and removes each section's entries, through the actions that the API and the admin call."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from policies.destinations import PACKAGE, origin_in
from policies.models import Actor, Destination, Detector, Provider, ProviderKind, Rule
from policies.roles import RolePermission
from skills_app.access.actions.destinations import delete_destination, save_destination
from skills_app.access.actions.providers import delete_provider, save_provider
from skills_app.access.actions.toolsets import delete_toolset, save_toolset
from skills_app.catalog import sections, stored
from skills_app.catalog.actions.mistakes import Mistakes
from skills_app.catalog.folders import Folder, repeated
from skills_app.catalog.sections import CatalogSection
from skills_app.changes.lookups import find_skill, find_version
from skills_app.changes.transaction import change
from skills_app.formats.mcp import STDIO
from skills_app.infra.rows import in_batches
from skills_app.manifests.documents import Document
from skills_app.manifests.endpoints import source_variable
from skills_app.messages import msg
from skills_app.models import Rollout, Toolset, Version
from skills_app.releases.actions.rollouts import changed_settings, replace_overrides, store_settings
from skills_app.rights import owned_skills, require_owner, require_permission
from skills_app.rules.actions import delete_detector, delete_rule, save_detector, save_rule


@dataclass
class Applying:
    actor: Actor
    prune: bool
    reason: str
    # The skills that have a manifest in the folder, and so may be released soon.
    coming_skills: Collection[str] = ()
    mistakes: Mistakes = field(default_factory=Mistakes)


class Saver:
    """By default, a section's entries are saved and removed one at a time."""

    section: CatalogSection

    def __init__(self, applying: Applying, before: stored.Entries, entries: dict[str, Document]) -> None:
        self.applying, self.actor, self.reason = applying, applying.actor, applying.reason
        self.before, self.entries = before, entries
        # The entries that differ from the stored ones. Only they need any rights.
        self.changed = {name: entry for name, entry in entries.items() if entry.value != before.get(name)}
        self._listed = entries.keys() - self.changed.keys()

    def save(self) -> None:
        for entry in self.changed.values():
            with self.applying.mistakes.at(entry):
                if (name := self.save_one(dict(entry.value))) in self._listed:
                    self.applying.mistakes.findings.append(repeated(self.section, entry, name))
                self._listed.add(name)

    def unlisted(self) -> list[str]:
        """Returns what the server has and the file lacks. Call it after `save`."""
        return [name for name in self.before if name not in self._listed]

    def prune(self) -> None:
        for name in self.unlisted():
            with self.applying.mistakes.at(self.whole_file):
                self.remove_one(name)

    @property
    def whole_file(self) -> Document:
        return Document(next((each.file for each in self.entries.values()), f"{self.section.name}.yaml"), {})

    def save_one(self, given: dict[str, Any]) -> str:
        """Returns the name under which it is stored, which may be spelt otherwise."""
        raise NotImplementedError

    def remove_one(self, name: str) -> None:
        raise NotImplementedError


class RuleSaver(Saver):
    section = sections.RULES

    def save_one(self, given: dict[str, Any]) -> str:
        earlier, coming = Rule.objects.filter(name=given["name"]).first(), self.applying.coming_skills
        return save_rule(
            actor=self.actor, given=given, replacing=earlier, reason=self.reason, coming_skills=coming
        ).name

    def remove_one(self, name: str) -> None:
        delete_rule(actor=self.actor, rule=Rule.objects.get(name=name), reason=self.reason)


class DetectorSaver(Saver):
    section = sections.DETECTORS

    def save_one(self, given: dict[str, Any]) -> str:
        is_new = not Detector.objects.filter(name=given["name"]).exists()
        return save_detector(actor=self.actor, is_new=is_new, reason=self.reason, **given).name

    def remove_one(self, name: str) -> None:
        delete_detector(actor=self.actor, name=name, reason=self.reason)


class DestinationSaver(Saver):
    section = sections.DESTINATIONS

    def save_one(self, given: dict[str, Any]) -> str:
        return save_destination(actor=self.actor, **stored.DESTINATION_DEFAULTS | given)[0].origin

    def unlisted(self) -> list[str]:
        """Only a command on the host adds a stdio server or a Python package, so no folder could bring one back."""
        return [name for name in super().unlisted() if not (STDIO.fullmatch(name) or PACKAGE.fullmatch(name))]

    def remove_one(self, name: str) -> None:
        delete_destination(actor=self.actor, destination=Destination.objects.get(origin=name))


class ProviderSaver(Saver):
    section = sections.PROVIDERS

    def save_one(self, given: dict[str, Any]) -> str:
        fields = stored.PROVIDER_DEFAULTS | {"kind": ProviderKind.OAUTH2.value} | given
        # With an issuer, even an empty one, another client id counts as another registration and disconnects everyone.
        if not (fields["issuer"] or Provider.objects.filter(name=given["name"]).exclude(issuer="").exists()):
            del fields["issuer"]
        return save_provider(actor=self.actor, discovers=False, **fields)[0].name

    def remove_one(self, name: str) -> None:
        delete_provider(actor=self.actor, name=name)


def check_secret_variables(applying: Applying, folder: Folder, before: dict[CatalogSection, stored.Entries]) -> None:
    """Saving a provider adds its variable to a destination, so the file must list it or a later apply removes it."""
    destinations = folder.sections.get(sections.DESTINATIONS, {})
    for name, entry in folder.sections.get(sections.PROVIDERS, {}).items():
        if not (source := entry.value.get("client_secret_source")):
            continue
        origin, variable = origin_in(entry.value.get("token_url", "")), source_variable(source)
        listed: stored.Entry = next((each.value for key, each in destinations.items() if origin_in(key) == origin), {})
        stored_variables = before[sections.DESTINATIONS].get(origin, {}).get("env", ())
        was_missing = entry.value == before[sections.PROVIDERS].get(name) and variable not in stored_variables
        if listed and variable not in listed.get("env", ()) and not was_missing:
            cause = msg("{origin} does not list {variable} in destinations.yaml.", origin=origin, variable=variable)
            fix = msg("Add it to that destination's env.")
            applying.mistakes.findings.append(entry.finding("bad_entry", ("client_secret_source",), cause, fix))
    applying.mistakes.raise_any()


class ToolsetSaver(Saver):
    section = sections.TOOLSETS

    def save_one(self, given: dict[str, Any]) -> str:
        is_new = not Toolset.objects.filter(name=given["name"]).exists()
        return save_toolset(actor=self.actor, is_new=is_new, reason=self.reason, **stored.TOOLSET_DEFAULTS | given).name

    def remove_one(self, name: str) -> None:
        delete_toolset(actor=self.actor, name=name, reason=self.reason)


class BulkSaver(Saver):
    """Every skill may have an entry in such a section, so they are saved together."""

    def save(self) -> None:
        if self.changed:
            self._set(self.changed)

    def unlisted(self) -> list[str]:
        return [name for name in self.before if name not in self.entries]

    def prune(self) -> None:
        if unlisted := self.unlisted():
            self._set(dict.fromkeys(unlisted, self.whole_file))

    def _set(self, entries: dict[str, Document]) -> None:
        """An empty entry restores the defaults."""
        raise NotImplementedError


class OverridesSaver(BulkSaver):
    section = sections.OVERRIDES

    def _set(self, entries: dict[str, Document]) -> None:
        rows = Version.objects.select_related("skill").defer("findings")
        names = in_batches({label.partition("@")[0] for label in entries})
        versions = {str(row): row for batch in names for row in rows.filter(skill__name__in=batch)}
        with change(self.actor) as current:
            for label, entry in entries.items():
                name, _, number = label.partition("@")
                given = {key: value for key, value in entry.value.items() if key != "version"}
                values = {key: value if key == "backoff_factor" else int(value) for key, value in given.items()}
                with self.applying.mistakes.at(entry):
                    replace_overrides(current, versions.get(label) or find_version(name, number), values, self.reason)


class RolloutSaver(BulkSaver):
    section = sections.ROLLOUTS

    def _set(self, entries: dict[str, Document]) -> None:
        rows = Rollout.objects.select_related("skill")
        rollouts, owned, events = {row.skill.name: row for row in rows}, owned_skills(self.actor), {}
        for name, entry in entries.items():
            with self.applying.mistakes.at(entry):
                rollout = rollouts.get(name) or find_skill(name).rollout
                if rollout.pk not in owned:
                    require_permission(self.actor, RolePermission.RELEASE)
                    require_owner(self.actor, rollout.skill)
                given = stored.ROLLOUT_DEFAULTS | entry.value
                given |= {key: stored.ROLLOUT_DEFAULTS[key] | given[key] for key in ("testers", "shadow")}
                events[rollout] = changed_settings(rollout, given, replaces_gate=True)
        with change(self.actor) as current:
            store_settings(current, events, self.reason)
