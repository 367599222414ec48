import getpass
from typing import Any

from django.core.management import CommandParser

from governance.management.accounts import AccountCommand, ask_for_password
from policies.models import HOST, Account
from skills_app.actions.accounts import update_account
from skills_app.actions.lookups import find_account


class Command(AccountCommand):
    help = "Changes an account's password."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", nargs="?", help="By default, your login name on this machine.")

    def handle(self, *args: Any, name: str | None, **options: Any) -> str:
        account = find_account(Account.normalize_username(name or getpass.getuser()))
        update_account(actor=HOST, name=account.name, password=ask_for_password())
        return f"The password of {account} is changed."
