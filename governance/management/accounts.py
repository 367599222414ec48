"""Shared by createsuperuser and changepassword, which replace Django's so that changes are checked and audited."""

from collections.abc import Callable
from typing import Any

import click
from django.core.management import BaseCommand, CommandError

from governance.startup import open_database
from skills_app.access.actions.accounts import checked_password
from skills_app.errors import SkillwardError


class AccountCommand(BaseCommand):
    def execute(self, *args: Any, **options: Any) -> str | None:
        open_database()
        try:
            return super().execute(*args, **options)
        except SkillwardError as error:
            raise CommandError(f"{error.message} {error.suggestion}") from None


def ask(label: str, check: Callable[[str], str], **options: Any) -> str:
    """Prompts until `check` accepts the answer, and returns what `check` returns."""

    def checked(typed: str) -> str:
        try:
            return check(typed)
        except SkillwardError as error:
            raise click.UsageError(f"{error.message} {error.suggestion}") from None

    try:
        return str(click.prompt(label, value_proc=checked, **options))
    except click.Abort:
        raise CommandError("No answer was given, so nothing is changed.") from None


def ask_for_password() -> str:
    return ask("Password", checked_password, hide_input=True, confirmation_prompt="Password (again)")
