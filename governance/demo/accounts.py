"""The demo's accounts. Their generated secrets are kept encrypted in the home, so that each start can print them."""

import json
import secrets
from dataclasses import asdict, dataclass

from cryptography.fernet import InvalidToken
from django.conf import settings

from governance.home import write_private
from policies.models import HOST, Account
from policies.roles import ROLES_OF_PEOPLE, Role
from skills_app.access.actions.accounts import create_account, issue_key, update_account
from skills_app.infra.encryption import seal, unseal


@dataclass
class SignIn:
    name: str
    key: str
    password: str | None
    password_hash: str

    @property
    def account(self) -> Account:
        return Account.objects.get(name=self.name)


def ensure_accounts() -> dict[Role, SignIn]:
    path = settings.HOME.path / "demo_accounts"
    try:
        known = {Role(role): SignIn(**fields) for role, fields in json.loads(unseal(path.read_text())).items()}
    except (FileNotFoundError, InvalidToken):
        known = {}
    for role in Role:
        if role not in known or not Account.objects.filter(name=known[role].name).exists():
            known[role] = _create(role)
            write_private(path, seal(json.dumps({role: asdict(sign_in) for role, sign_in in known.items()})))
    return known


def _create(role: Role) -> SignIn:
    name, password = f"demo-{role}", secrets.token_hex(8) if role in ROLES_OF_PEOPLE else None
    save = update_account if Account.objects.filter(name=name).exists() else create_account
    account = save(actor=HOST, name=name, roles=[role], password=password)
    return SignIn(name, issue_key(actor=HOST, name=name, label="demo")[1], password, account.password)
