"""What Django's commands for accounts share. Ours replace them, so that each change is checked and audited."""

from typing import Any

import click
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError

from governance.startup import open_database
from skills_app.errors import SkillwardError


class AccountCommand(BaseCommand):
    def execute(self, *args: Any, **options: Any) -> str | None:
        open_database()
        try:
            return super().execute(*args, **options)
        except SkillwardError as error:
            raise CommandError(f"{error.message} {error.suggestion}") from None


def ask(label: str, **options: Any) -> str:
    try:
        return str(click.prompt(label, **options))
    except click.Abort:
        raise CommandError("No answer was given, so nothing is changed.") from None


def ask_for_password() -> str:
    """Asks again after a weak password, or after two that differ."""
    return ask("Password", hide_input=True, confirmation_prompt="Password (again)", value_proc=_strong)


def _strong(password: str) -> str:
    try:
        validate_password(password)
    except ValidationError as error:
        click.echo(" ".join(error.messages), err=True)
        raise click.UsageError("Choose another password.") from None
    return password
