"""The page that creates the first admin. The server prints its secret link, which works until an account exists."""

import hmac
from typing import Any

from django import forms
from django.contrib.auth import login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext_lazy as _
from django.views.decorators.cache import never_cache

from governance.admin.forms import ActionForm
from policies.models import Account
from skills_app.access.actions.accounts import create_first_admin
from skills_app.errors import SkillwardError
from skills_app.infra.encryption import sign

PATH = "admin/setup/"
BACKEND = "django.contrib.auth.backends.ModelBackend"


def _token() -> str:
    return sign("first admin")[:32]


def setup_path() -> str:
    return f"/{PATH}?token={_token()}"


def _password_field(label: Any) -> forms.CharField:
    widget = forms.PasswordInput(attrs={"autocomplete": "new-password"})
    return forms.CharField(label=label, strip=False, max_length=1000, widget=widget)


class FirstAdminForm(ActionForm):
    name = forms.CharField(label=_("Name"), max_length=150)
    password = _password_field(_("Password"))
    again = _password_field(_("The password again"))

    def clean(self) -> None:
        if self.cleaned_data.get("password") != self.cleaned_data.get("again") and not self.errors:
            self.add_error("again", _("The two passwords differ."))


@never_cache
def first_admin(request: HttpRequest) -> HttpResponse:
    if Account.objects.exists() or not hmac.compare_digest(request.GET.get("token", "").encode(), _token().encode()):
        return redirect("admin:login")
    form = FirstAdminForm(Account(), None, data=request.POST or None)
    if form.is_valid():
        try:
            account = create_first_admin(name=form.cleaned_data["name"], password=form.cleaned_data["password"])
        except SkillwardError as error:
            form.refuse(error)
        else:
            login(request, account, BACKEND)
            return redirect("admin:index")
    return render(request, "plain/first_admin.html", {"form": form}, status=400 if form.is_bound else 200)
