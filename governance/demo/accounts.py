"""The demo's accounts. Their keys and passwords are kept encrypted in SKILLWARD_HOME, so every start can print them."""

import json
import secrets
from dataclasses import asdict, dataclass

from cryptography.fernet import InvalidToken
from django.conf import settings

from governance.home import write_private
from policies.models import HOST, Account
from policies.roles import ROLES_OF_PEOPLE, Role
from skills_app.access.actions.accounts import create_account, issue_key, update_account
from skills_app.infra.encryption import decrypt, encrypt


@dataclass
class DemoAccount:
    name: str
    key: str
    password: str | None
    password_hash: str

    @property
    def account(self) -> Account:
        return Account.objects.get(name=self.name)


def ensure_accounts() -> dict[Role, DemoAccount]:
    path = settings.HOME.path / "demo_accounts"
    try:
        known = {Role(role): DemoAccount(**fields) for role, fields in json.loads(decrypt(path.read_text())).items()}
    except (FileNotFoundError, InvalidToken):
        known = {}
    for role in Role:
        if role not in known or not Account.objects.filter(name=known[role].name).exists():
            known[role] = _create(role)
            write_private(path, encrypt(json.dumps({role: asdict(demo) for role, demo in known.items()})))
    return known


def _create(role: Role) -> DemoAccount:
    name, password = f"demo-{role}", secrets.token_hex(8) if role in ROLES_OF_PEOPLE else None
    save = update_account if Account.objects.filter(name=name).exists() else create_account
    account = save(actor=HOST, name=name, roles=[role], password=password)
    return DemoAccount(name, issue_key(actor=HOST, name=name, label="demo")[1], password, account.password)
