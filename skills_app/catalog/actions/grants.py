"""Saves and removes the grants of groups. A file adds grants, and only pruning revokes those that it lacks."""

from collections.abc import Iterator

from django.contrib.auth.models import Group

from policies.roles import RolePermission
from skills_app.access.actions.grants import add_grants, check_grant, remove_grant
from skills_app.access.actions.groups import group_named_like, save_group
from skills_app.access.actions.toolsets import grant_toolset, revoke_toolset
from skills_app.catalog import sections
from skills_app.catalog.actions.savers import Saver
from skills_app.catalog.stored import GRANT_LISTS
from skills_app.changes.lookups import find_group, find_skill
from skills_app.changes.transaction import change
from skills_app.errors import Code, SkillwardError
from skills_app.manifests.documents import Document
from skills_app.messages import msg
from skills_app.models import Skill
from skills_app.rights import Grant, require_permission


class GrantSaver(Saver):
    section = sections.GRANTS

    def create_groups(self) -> list[str]:
        """Creates the groups that are missing, with no members, and returns their names."""
        existing = set(Group.objects.filter(name__in=self.changed).values_list("name", flat=True))
        missing = [name for name in self.changed if name not in existing]
        for name in missing:
            with self.applying.mistakes.at(self.changed[name], "group"):
                if similar := group_named_like(name):
                    cause = msg("There is no group named {name!r}.", name=name)
                    raise SkillwardError(Code.NOT_FOUND, cause, msg("Did you mean {names}?", names=similar))
                if not self.actor.may(RolePermission.EDIT_ACCOUNTS):
                    cause = msg("The group {name} is new here, and only an admin may create it.", name=name)
                    raise SkillwardError(Code.FORBIDDEN, cause, msg("An admin can create it under Groups."))
                save_group(actor=self.actor, name=name, members=(), create=True)
        return missing

    def save(self) -> None:
        skills = Skill.objects.in_bulk(field_name="name") if self.changed else {}
        for name, entry in self.changed.items():
            group = find_group(name)
            for key in GRANT_LISTS:
                held = set(self.before.get(name, {}).get(key, ()))
                new = {item: index for index, item in enumerate(entry.value.get(key, ())) if item not in held}
                if key == "toolsets":
                    self._grant_toolsets(group, entry, new)
                elif new:
                    self._grant_right(group, entry, key, new, skills)

    def _grant_toolsets(self, group: Group, entry: Document, indexes: dict[str, int]) -> None:
        for name, index in indexes.items():
            with self.applying.mistakes.at(entry, "toolsets", index):
                grant_toolset(actor=self.actor, name=name, holder=group, reason=self.reason)

    def _grant_right(
        self, group: Group, entry: Document, right: str, indexes: dict[str, int], skills: dict[str, Skill]
    ) -> None:
        for name in indexes.keys() - skills.keys():
            with self.applying.mistakes.at(entry, right, indexes[name]):
                find_skill(name)
        with self.applying.mistakes.at(entry, right), change(self.actor) as current:
            check_grant(self.actor, group, right)
            add_grants(current, [skills[name] for name in indexes if name in skills], group, right, self.reason)

    def _unlisted_grants(self) -> Iterator[tuple[str, str, str]]:
        for group, held in self.before.items():
            for key in GRANT_LISTS:
                listed = set(self.entries[group].value.get(key, ())) if group in self.entries else ()
                yield from ((group, key, name) for name in held.get(key, ()) if name not in listed)

    def unlisted(self) -> list[str]:
        return [f"{group}: {key} {name}" for group, key, name in self._unlisted_grants()]

    def prune(self) -> None:
        if not (unlisted := list(self._unlisted_grants())):
            return
        groups = Group.objects.in_bulk(self.before, field_name="name")
        skills = Skill.objects.in_bulk(field_name="name")
        with self.applying.mistakes.at(self.whole_file), change(self.actor) as current:
            require_permission(self.actor, RolePermission.EDIT_GRANTS)
            for group, key, name in unlisted:
                if key == "toolsets":
                    revoke_toolset(actor=self.actor, name=name, holder=groups[group], reason=self.reason)
                else:
                    remove_grant(current, Grant(skills[name], groups[group], key), self.reason)
