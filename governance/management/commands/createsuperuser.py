import os
from typing import Any

from django.core.management import CommandError, CommandParser

from governance.management.accounts import AccountCommand, ask, ask_for_password
from policies.models import HOST, Account
from policies.roles import Role
from skills_app.access.actions.accounts import check_new_account_name, create_account


class Command(AccountCommand):
    help = "Creates an account with the role admin."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--name", "--username", help="By default, DJANGO_SUPERUSER_NAME or _USERNAME.")
        parser.add_argument("--email", help="It is not kept, since accounts have no email address.")
        no_input_help = "Ask nothing. The password is DJANGO_SUPERUSER_PASSWORD; without it, the account has none."
        parser.add_argument("--noinput", "--no-input", action="store_false", dest="interactive", help=no_input_help)

    def handle(self, *args: Any, name: str | None, interactive: bool, **options: Any) -> str:
        name = name or os.environ.get("DJANGO_SUPERUSER_NAME") or os.environ.get("DJANGO_SUPERUSER_USERNAME")
        password = os.environ.get("DJANGO_SUPERUSER_PASSWORD")
        if options["email"]:
            self.stderr.write("Note: accounts have no email address, so --email is not kept.")
        if interactive:
            name = _check_name(name) if name else ask("Name", _check_name)
            password = ask_for_password()
        if not name:
            raise CommandError("With --noinput, give --name.")
        account = create_account(actor=HOST, name=name, roles=[Role.ADMIN], password=password)
        if password is None:
            return f"{account} is an admin, with no password yet. Next: python manage.py changepassword {account}"
        return f"{account} is an admin, and can sign in at /admin/."


def _check_name(typed: str) -> str:
    check_new_account_name(name := Account.normalize_username(typed))
    return name
