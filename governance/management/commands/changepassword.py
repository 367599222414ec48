import getpass
from typing import Any

from django.core.management import CommandError, CommandParser

from governance.management.accounts import AccountCommand, ask_for_password
from policies.models import HOST, Account
from skills_app.access.actions.accounts import update_account


class Command(AccountCommand):
    help = "Changes an account's password."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", nargs="?", help="By default, your login name on this machine.")

    def handle(self, *args: Any, name: str | None, **options: Any) -> str:
        name = Account.normalize_username(name or getpass.getuser())
        if not Account.objects.filter(name=name).exists():
            raise CommandError(f"There is no account named {name!r}. Check the name, or run createsuperuser.")
        update_account(actor=HOST, name=name, password=ask_for_password())
        return f"The password of {name} is changed."
