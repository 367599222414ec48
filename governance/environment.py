"""Reads settings from environment variables. A value that cannot be used stops the process, naming the variable."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from governance.home import Home, StartupError
from policies.roles import ROLES_OF_PEOPLE
from skills_app.formats.durations import parse_duration
from skills_app.limits import Limits
from skills_app.stats.gates import Gate

T = TypeVar("T")

_SWITCH = {"true": True, "1": True, "yes": True, "on": True, "false": False, "0": False, "no": False, "off": False}


def text(name: str, default: str = "") -> str:
    """The variable, or the content of the file that NAME_FILE names."""
    if not (path := os.environ.get(f"{name}_FILE")):
        return os.environ.get(name, "").strip() or default
    try:
        return Path(path).read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError):
        raise StartupError(f"{name}_FILE names {path}, which cannot be read as text.") from None


def switch(name: str) -> bool:
    value = text(name, "false")
    if value.lower() not in _SWITCH:
        raise StartupError(f"{name} must be true or false, not {value!r}.")
    return _SWITCH[value.lower()]


def count(name: str, default: int, least: int = 1) -> int:
    value = text(name, str(default))
    if not value.isdecimal() or int(value) < least:
        raise StartupError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def _parsed(name: str, default: str, parse: Callable[[str], T], wanted: str) -> T:
    try:
        return parse(text(name, default))
    except ValueError:
        raise StartupError(f"{name} must be {wanted}, not {text(name)!r}.") from None


def _share(value: str) -> float:
    if not 0 <= float(value) <= 1:
        raise ValueError(value)
    return float(value)


def share(name: str, default: str) -> float:
    return _parsed(name, default, _share, "a number from 0 to 1")


def choice(name: str, default: str, *others: str) -> str:
    if (value := text(name, default).lower()) not in (default, *others):
        raise StartupError(f"{name} must be one of {', '.join((default, *others))}, not {text(name)!r}.")
    return value


def limits() -> Limits:
    return Limits(**{name: count(f"SKILLWARD_MAX_{name.upper()}", default) for name, default in vars(Limits()).items()})


def gate() -> Gate:
    has_p95 = text("SKILLWARD_GATE_P95_MS").lower() not in ("null", "none")
    return Gate(
        _parsed("SKILLWARD_GATE_HOLD", "10m", parse_duration, "a span such as 30s, 10m or 2h"),
        count("SKILLWARD_GATE_MIN_CALLS", 20, least=0),
        share("SKILLWARD_GATE_SUCCESS_RATE", "0.95"),
        count("SKILLWARD_GATE_P95_MS", 1200) if has_p95 else None,
    )


def url(name: str, *schemes: str) -> str:
    value = text(name)
    if value and not value.startswith(tuple(f"{scheme}://" for scheme in schemes)):
        raise StartupError(f"{name} must start with {schemes[0]}://.")
    return value


class IdentityProvider(NamedTuple):
    issuer: str
    client_id: str
    client_secret: str
    scopes: str
    groups_claim: str
    user_claim: str
    # Pairs of one of its groups and a role.
    roles: list[tuple[str, str]]


def _roles_of_groups(value: str) -> list[tuple[str, str]]:
    # A group may be an LDAP name, with commas and equals signs of its own.
    found = re.findall(rf"\s*(.+?)\s*=\s*({'|'.join(ROLES_OF_PEOPLE)})\s*(?:[,;\n]|$)|(\S.*)", value)
    for group, _, rest in found:
        if rest or re.search("[,;][^=]*$", group):
            raise ValueError(value)
    return [(group, role) for group, role, _ in found]


def identity_provider() -> IdentityProvider | None:
    if not (issuer := url("SKILLWARD_OIDC_ISSUER", "https", "http")):
        return None
    if not text("SKILLWARD_OIDC_CLIENT_ID"):
        raise StartupError("SKILLWARD_OIDC_ISSUER needs SKILLWARD_OIDC_CLIENT_ID, which your identity provider gives.")
    wanted = f"GROUP=ROLE pairs between commas, with the roles {', '.join(ROLES_OF_PEOPLE)}"
    return IdentityProvider(
        issuer,
        text("SKILLWARD_OIDC_CLIENT_ID"),
        text("SKILLWARD_OIDC_CLIENT_SECRET"),
        f"openid {text('SKILLWARD_OIDC_SCOPES', 'profile email')}",
        text("SKILLWARD_OIDC_GROUPS_CLAIM", "groups"),
        text("SKILLWARD_OIDC_USER_CLAIM", "sub"),
        _parsed("SKILLWARD_OIDC_ROLES", "", _roles_of_groups, wanted),
    )


def database_url() -> str:
    return url("DATABASE_URL", "postgresql", "postgres")


def redis_url() -> str:
    return url("REDIS_URL", "redis", "rediss")


def database(home: Home) -> dict[str, Any]:
    if not database_url():
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON"
        options = {"transaction_mode": "IMMEDIATE", "timeout": 20, "init_command": pragmas}
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": home.database, "OPTIONS": options}
    from environ import Env  # It imports Django, which the commands that need no database start without.

    try:
        config = Env.db_url_config(database_url())
    except ValueError:
        raise StartupError("DATABASE_URL cannot be read. Percent-encode any / : or @ in its password.") from None
    max_size = count("SKILLWARD_DATABASE_CONNECTIONS", 16, least=4)
    # Left to keep reconnecting, the pool would back off for minutes. Once it gives up, the next query tries afresh.
    pool = {"min_size": 3, "max_size": max_size, "timeout": 2, "reconnect_timeout": 1}
    # A host that vanishes closes no connection, so silence must end one.
    silence = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "keepalives_idle": 5, "keepalives_interval": 2}
    # A process that freezes inside a transaction would keep others from its calls' rows.
    frozen = {"options": "-c idle_in_transaction_session_timeout=10s"}
    return config | {"OPTIONS": {**silence, **frozen, **config.get("OPTIONS", {}), "pool": pool}}
