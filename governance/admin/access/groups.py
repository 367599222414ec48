from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin
from django.contrib.auth import admin as _auth_admin  # noqa: F401  This registers Group, which is replaced below.
from django.contrib.auth.models import Group
from django.db.models import Count, Prefetch, QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from governance.admin.base import PageAdmin
from governance.admin.fields import accounts_field
from governance.admin.forms import ActionForm, Done
from policies.models import Account, Source
from policies.roles import ROLE_NAMES, RolePermission
from skills_app.access.actions.groups import delete_group, save_group
from skills_app.access.groups import members_of
from skills_app.calls.runtime import current_snapshot
from skills_app.rights import Holder, grants_to, key_of

_MAX_GRANTS = 100
_MAX_MEMBERS = 100


def held_grants(*holders: Holder) -> dict[str, Any]:
    """Returns the context for `held_grants.html`."""
    grants = [grant for holder in holders for grant in grants_to(holder, _MAX_GRANTS + 1)]
    keys = {key_of(holder): holder.name for holder in holders}
    toolsets = [
        (each.name, keys[key]) for each in current_snapshot().toolsets.values() for key in keys if key in each.holders
    ]
    return {"grants": grants[:_MAX_GRANTS], "has_more_grants": len(grants) > _MAX_GRANTS, "toolsets": toolsets}


class MembersForm(ActionForm):
    title = _("Edit")
    permission = RolePermission.EDIT_ACCOUNTS

    members = accounts_field(
        _("Members"), _("Those from the identity provider or the directory stay, whatever you choose here.")
    )

    def prepare(self) -> None:
        self.initial = {"members": members_of(self.subject, Source.ADMIN)} if self.subject else {}

    def perform(self) -> Done:
        name = self.subject.name if self.subject else self.cleaned_data["name"]
        members = [account.name for account in self.cleaned_data["members"]]
        group = save_group(actor=self.actor, name=name, members=members, create=not self.subject)
        return Done(_("The group is saved."), group)


class NewGroupForm(MembersForm):
    title = _("Add a group")
    intro = _("A right that is granted to a group is held by each of its members.")
    field_order = ["name"]

    name = forms.CharField(label=_("Name"), max_length=150)


class DeleteGroupForm(ActionForm):
    title = submit = _("Delete")
    intro = _("Its members lose the rights that the group gave them.")
    tone = "bad"
    permission = RolePermission.EDIT_ACCOUNTS

    def perform(self) -> Done:
        delete_group(actor=self.actor, group=self.subject)
        return Done(_("The group is deleted."), reverse("admin:auth_group_changelist"))


admin.site.unregister(Group)


@admin.register(Group)
class GroupAdmin(PageAdmin):
    row_template = "admin/skillward/access/group.html"
    permission = RolePermission.READ_ACCOUNTS
    empty_hint = _("An admin gathers accounts in a group, so that security can grant rights to all of them at once.")
    list_display = ["name", "members"]
    search_fields = ["name"]
    add_form = NewGroupForm
    forms = {"edit": MembersForm, "delete": DeleteGroupForm}
    buttons = ("edit", "delete")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Group]:
        return Group.objects.exclude(name__in=ROLE_NAMES).order_by("name").annotate(member_count=Count("user"))

    @admin.display(description=_("members"))
    def members(self, group: Any) -> int:
        return group.member_count

    def state_of(self, row: Group) -> Any:
        return members_of(row, Source.ADMIN)

    def details(self, actor: Account, row: Group) -> dict[str, Any]:
        return {
            "members": row.user_set.prefetch_related(Prefetch("membership_sources", row.membership_sources.all()))[
                :_MAX_MEMBERS
            ],
            "has_more_members": vars(row)["member_count"] > _MAX_MEMBERS,
            "provider_groups": [
                theirs for theirs, ours in (settings.OIDC.groups if settings.OIDC else ()) if ours == row.name
            ],
            **held_grants(row),
        }
