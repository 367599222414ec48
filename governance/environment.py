"""Reads settings from environment variables. An invalid value raises a StartupError that names the variable."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from governance.home import Home, StartupError
from policies.names import NAME
from policies.roles import ROLE_NAMES, ROLES_OF_PEOPLE
from skills_app.formats.claims import IdentityProvider
from skills_app.formats.durations import parse_duration
from skills_app.formats.redis_urls import RedisUrlError, parse_redis_url
from skills_app.limits import Limits
from skills_app.stats.gates import Gate

T = TypeVar("T")

_BOOLEANS = {"true": True, "1": True, "yes": True, "on": True, "false": False, "0": False, "no": False, "off": False}
# The first segment of each path that Skillward serves.
ROUTE_ROOTS = frozenset(
    {".well-known", "admin", "api", "calls", "consents", "healthz", "language", "mcp", "me", "metrics"}
    | {"oauth", "oidc", "readyz", "scim", "skills", "static"}
)


def text(name: str, default: str = "") -> str:
    """Returns the content of the file that the variable NAME_FILE names if that is set, or else the variable NAME."""
    if not (path := os.environ.get(f"{name}_FILE")):
        return os.environ.get(name, "").strip() or default
    try:
        return Path(path).read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError):
        raise StartupError(f"{name}_FILE names {path}, which cannot be read as text.") from None


def boolean(name: str) -> bool:
    value = text(name, "false")
    if value.lower() not in _BOOLEANS:
        raise StartupError(f"{name} must be true or false, not {value!r}.")
    return _BOOLEANS[value.lower()]


def count(name: str, default: int, min_value: int = 1) -> int:
    value = text(name, str(default))
    if not value.isdecimal() or int(value) < min_value:
        raise StartupError(f"{name} must be a whole number from {min_value} up, not {value!r}.")
    return int(value)


def _parsed(name: str, default: str, parse: Callable[[str], T], wanted: str) -> T:
    try:
        return parse(text(name, default))
    except ValueError:
        raise StartupError(f"{name} must be {wanted}, not {text(name)!r}.") from None


def _parse_share(value: str) -> float:
    if not 0 <= float(value) <= 1:
        raise ValueError(value)
    return float(value)


def share(name: str, default: str) -> float:
    return _parsed(name, default, _parse_share, "a number from 0 to 1")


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
        count("SKILLWARD_GATE_MIN_CALLS", 20, min_value=0),
        share("SKILLWARD_GATE_SUCCESS_RATE", "0.95"),
        count("SKILLWARD_GATE_P95_MS", 1200) if has_p95 else None,
        share("SKILLWARD_GATE_MAX_DIFFERING", "0") if text("SKILLWARD_GATE_MAX_DIFFERING") else None,
    )


def archive_path(home: Home) -> Path:
    return Path(text("SKILLWARD_ARCHIVE_PATH") or home.archive).expanduser().absolute()


def archive_seconds() -> int:
    def at_least_a_second(value: str) -> int:
        if not (seconds := parse_duration(value)):
            raise ValueError(value)
        return seconds

    return _parsed("SKILLWARD_ARCHIVE_AFTER", "90d", at_least_a_second, "a span from 1s to 9999d, such as 90d")


def url(name: str, *schemes: str) -> str:
    value = text(name)
    if value and not value.startswith(tuple(f"{scheme}://" for scheme in schemes)):
        raise StartupError(f"{name} must start with {schemes[0]}://.")
    return value


def public_url() -> str:
    """Returns SKILLWARD_PUBLIC_URL without a trailing slash. Its path, if it has one, is the prefix of every route."""
    name = "SKILLWARD_PUBLIC_URL"
    if not (value := url(name, "https", "http").rstrip("/")):
        return ""
    try:
        parts = urlsplit(value)
        is_plain = parts.hostname and parts.port != 0 and not re.search(r"[?#@\s]", value)
    except ValueError:
        is_plain = False
    if not is_plain:
        raise StartupError(f"{name} must have the form https://HOST[:PORT][/PATH], with no user, query or fragment.")
    segments = parts.path.split("/")[1:]
    # Browsers and proxies rewrite other paths, which would then no longer match.
    if not all(re.fullmatch(r"[\w.~-]+", segment, re.ASCII) and segment.strip(".") for segment in segments):
        raise StartupError(
            f"The path of {name} cannot be {parts.path}. "
            "Use ASCII letters, digits and - _ . ~ between single slashes, and no part that is only dots."
        )
    # A request may come with or without the prefix, so the two must not look alike.
    if segments and segments[0] in ROUTE_ROOTS:
        raise StartupError(
            f"The path of {name} cannot start with /{segments[0]}, because Skillward's own routes do. "
            "Choose another, such as /skillward."
        )
    return value


def _parse_group_roles(value: str) -> list[tuple[str, str]]:
    # A group may be an LDAP name that contains commas and equals signs, as in "cn=ops,dc=example=admin".
    found = re.findall(rf"\s*(.+?)\s*=\s*({'|'.join(ROLES_OF_PEOPLE)})\s*(?:[,;\n]|$)|(\S.*)", value)
    for group, _, rest in found:
        if rest or re.search("[,;][^=]*$", group):
            raise ValueError(value)
    return [(group, role) for group, role, _ in found]


def _parse_groups(value: str) -> list[tuple[str, str]]:
    # In "cn=ops,dc=example=operations" nothing shows where a pair ends, so such names need semicolons between pairs.
    has_semicolons = bool(re.search("[;\n]", value))
    pairs = []
    for pair in filter(str.strip, re.split("[;\n]" if has_semicolons else ",", value)):
        theirs, _, ours = map(str.strip, pair.rpartition("="))
        is_ambiguous = "=" in theirs and not has_semicolons
        # A comma that is not followed by an LDAP name's next part was probably meant to end a pair.
        if is_ambiguous or re.search("=.*,[^=]*$", theirs) or not theirs or not NAME.fullmatch(ours):
            raise ValueError(value)
        if ours.casefold() in ROLE_NAMES:
            raise StartupError(
                f"SKILLWARD_OIDC_GROUPS names {ours}, which is a role. SKILLWARD_OIDC_ROLES gives roles."
            )
        pairs.append((theirs, ours))
    return pairs


def identity_provider() -> IdentityProvider | None:
    if not (issuer := url("SKILLWARD_OIDC_ISSUER", "https", "http")):
        return None
    if not text("SKILLWARD_OIDC_CLIENT_ID"):
        raise StartupError("SKILLWARD_OIDC_ISSUER needs SKILLWARD_OIDC_CLIENT_ID, which your identity provider gives.")
    wanted = f"GROUP=ROLE pairs between commas, with the roles {', '.join(ROLES_OF_PEOPLE)}"
    wanted_groups = (
        "THEIRS=OURS pairs between commas, where OURS has only letters, digits and . @ + - _ "
        "(if THEIRS has a comma or an equals sign, end each pair with a semicolon)"
    )
    return IdentityProvider(
        issuer,
        text("SKILLWARD_OIDC_CLIENT_ID"),
        text("SKILLWARD_OIDC_CLIENT_SECRET"),
        f"openid {text('SKILLWARD_OIDC_SCOPES', 'profile email')}",
        text("SKILLWARD_OIDC_GROUPS_CLAIM", "groups"),
        text("SKILLWARD_OIDC_USER_CLAIM", "sub"),
        _parsed("SKILLWARD_OIDC_ROLES", "", _parse_group_roles, wanted),
        boolean("SKILLWARD_OIDC_TRUST_USER_CLAIM"),
        _parsed("SKILLWARD_OIDC_GROUPS", "", _parse_groups, wanted_groups),
        text("SKILLWARD_OIDC_AUDIENCE"),
    )


def scim_user_attribute(provider: IdentityProvider | None) -> str:
    """Returns the SCIM attribute that holds a person's id as an end user. The default suits the user claim."""
    name = "SKILLWARD_SCIM_USER_ATTRIBUTE"
    is_a_name = provider is None or provider.user_claim in ("email", "preferred_username", "upn")
    if (value := text(name, "userName" if is_a_name else "externalId")) not in ("userName", "externalId"):
        raise StartupError(f"{name} must be userName or externalId, not {value!r}.")
    return value


def database_url() -> str:
    return url("DATABASE_URL", "postgresql", "postgres")


def worker_concurrency() -> int:
    return count("SKILLWARD_WORKER_CONCURRENCY", 1000)


def redis_url() -> str:
    if value := text("REDIS_URL"):
        try:
            parse_redis_url(value)
        except RedisUrlError as error:
            raise StartupError(f"REDIS_URL {error}") from None
    return value


def check_sqlite() -> None:
    """Refuses an SQLite that lacks RETURNING or the JSON functions. It would start, and then fail on every call."""
    import sqlite3  # Imported late, because an author's commands also run on a Python that has no SQLite.

    fix = "Use a Python with a newer SQLite, or set DATABASE_URL to use PostgreSQL."
    if sqlite3.sqlite_version_info < (3, 35):
        raise StartupError(f"Skillward needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}. {fix}")
    try:
        with contextlib.closing(sqlite3.connect(":memory:")) as connection:
            connection.execute("SELECT json('1')")
    except sqlite3.OperationalError:
        raise StartupError(f"This Python's SQLite was built without the JSON functions. {fix}") from None


def database(home: Home) -> dict[str, Any]:
    if not database_url():
        from skills_app.infra.sqlite import DURABLE_PRAGMAS

        check_sqlite()
        pragmas = f"{DURABLE_PRAGMAS}; PRAGMA journal_mode=WAL; PRAGMA secure_delete=ON"
        options = {"transaction_mode": "IMMEDIATE", "timeout": 20, "init_command": pragmas}
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": home.database, "OPTIONS": options}
    from environ import Env  # Imported late, because it loads Django, which many commands do not need.

    try:
        config = Env.db_url_config(database_url())
    except ValueError:
        raise StartupError("DATABASE_URL cannot be read. Percent-encode any / : or @ in its password.") from None
    max_size = count("SKILLWARD_DATABASE_CONNECTIONS", 16, min_value=4)
    # The pool stops reconnecting quickly, or it would back off for minutes. The next query then tries again.
    pool = {"min_size": 3, "max_size": max_size, "timeout": 2, "reconnect_timeout": 1}
    # A host that disappears does not close its connections, so timeouts and keepalives must end them.
    timeouts = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "keepalives_idle": 5, "keepalives_interval": 2}
    return config | {
        "ENGINE": "governance.postgresql",
        # Such a cursor outlasts its transaction, after which PgBouncer may hand the connection to another client.
        "DISABLE_SERVER_SIDE_CURSORS": True,
        "OPTIONS": {**timeouts, **config.get("OPTIONS", {}), "pool": pool},
    }
