"""Resolves a manifest's endpoint to an allowed destination, reading only the variables that the destination lists."""

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import quote, unquote, unquote_plus

from msgspec import Struct

from policies.destinations import DestinationEntry, is_platform_variable, origin_in, split_origin
from policies.providers import ProviderEntry
from skills_app.errors import Code, SkillwardError
from skills_app.infra.encryption import decrypt
from skills_app.infra.proxies import proxy_variables
from skills_app.infra.variables import read_variable, variables_token
from skills_app.manifests.endpoints import EndpointPart, parse_endpoint, variables_in
from skills_app.manifests.manifest import USER_AUTH_TYPES, Execution
from skills_app.manifests.placement import CONTROL_CHARACTER
from skills_app.messages import msg, phrase
from skills_app.schemas.sensitive_names import holds_a_credential

_PASSWORD_IN_URL = re.compile(r"://[^/@:]*:([^/@]+)@")
_KEPT_IN_URLS = "%/:?=&@!$'()*+,;[]~"


class MissingVariableError(SkillwardError):
    """A variable has no usable value in this process. Another process may have one."""

    @classmethod
    def for_name(cls, name: str, *, is_set: bool = False) -> "MissingVariableError":
        cause = (
            phrase("The variable {name} holds a line break.") if is_set else phrase("The variable {name} is not set.")
        )
        fix = msg(
            "An operator must add the line {name}=VALUE to the file env in the server's SKILLWARD_HOME, "
            "or security must set it as a secret of the destination.",
            name=name,
        )
        return cls(Code.NOT_CONFIGURED, msg(cause, name=name), fix)


@dataclass(frozen=True)
class Target:
    """An allowed destination, with the values of the variables that one endpoint uses."""

    destination: DestinationEntry
    values: dict[str, str]
    # The URL after the origin, with variables filled in and text percent-encoded.
    rest: tuple[EndpointPart, ...]
    credentials: tuple[str, ...]

    def url(self, segments: Mapping[str, str]) -> str:
        parts = [segments[part.value] if part.kind == "input" else part.value for part in self.rest]
        return self.destination.origin + "".join(parts)

    @cached_property
    def query_names(self) -> set[str]:
        query = "".join(part.value for part in self.rest if part.kind == "text").partition("?")[2]
        return {unquote_plus(pair.partition("=")[0]).casefold() for pair in query.split("&") if pair}


class Destinations(dict[str, DestinationEntry]):
    """The destinations by origin, with the providers. Any change replaces the whole object, so it can cache targets."""

    def __init__(self, listed: Iterable[DestinationEntry] = (), providers: Iterable[ProviderEntry] = ()) -> None:
        super().__init__((destination.origin, destination) for destination in listed)
        self.providers = {provider.name: provider for provider in providers}
        self.has_limits = any(destination.max_concurrency for destination in self.values())
        self.resolved: dict[tuple[str, ...], tuple[object, Target]] = {}


class DestinationAccess(Struct, frozen=True):
    destinations: Destinations
    # The caller's id and name, set when only the destination's developers may make the call, as for a dev version.
    developer: tuple[int, str] | None = None
    # True if that restriction applies only because a developer is calling for another user.
    for_another_user: bool = False


def resolve_execution(execution: Execution, access: DestinationAccess) -> tuple[Target, Target | None]:
    """Returns the endpoint's target and, for OAuth2, the token URL's target, which also receives the client secret."""
    if execution.method == "python":
        return _resolve_package(execution, access), None
    endpoint = resolve_target(execution.endpoint, execution.auth_variables, access)
    if execution.provider:
        _of_provider(execution, [endpoint.destination], access.destinations)
    token_url = execution.auth.get("token_url")
    return endpoint, resolve_target(token_url, execution.auth_variables, access) if token_url else None


def destination_of(execution: Execution, destinations: Destinations) -> DestinationEntry:
    """Finds the endpoint's destination, even in a process where its variables are not set."""
    access = DestinationAccess(destinations)
    if execution.method == "python":
        return _find_package(execution, access)
    if execution.endpoint in destinations:
        return destinations[execution.endpoint]
    parts = parse_endpoint(execution.endpoint)
    try:
        return _find_destination(parts, [], access)
    except MissingVariableError:
        if listing := _listing_origin_variables(parts, destinations):
            return listing[0]
        raise


def possible_destinations(execution: Execution, destinations: Destinations) -> list[DestinationEntry]:
    """Makes the checks of `resolve_execution`, but lets variables be unset, since a worker may have them.

    If the origin is in such a variable, it returns every destination that the origin could be.
    """
    access = DestinationAccess(destinations)
    if execution.method == "python":
        with contextlib.suppress(MissingVariableError):
            _resolve_package(execution, access)
        return [_find_package(execution, access)]
    urls = filter(None, (execution.endpoint, execution.auth.get("token_url")))
    found = [each for url in urls for each in _possible_for_url(url, execution.auth_variables, access)]
    return _of_provider(execution, found, destinations) if execution.provider else found


def provider_of(execution: Execution, destinations: Destinations) -> ProviderEntry:
    if (provider := destinations.providers.get(name := execution.provider)) is None:
        fix = msg("Security must add it, under Providers in the admin.")
        raise SkillwardError(Code.NOT_CONFIGURED, msg("There is no provider named {name!r}.", name=name), fix)
    if execution.auth["type"] != (suited := USER_AUTH_TYPES[provider.kind]):
        cause = msg("The provider {name} is of the kind {kind}.", name=name, kind=provider.kind)
        raise SkillwardError(Code.NOT_CONFIGURED, cause, msg("The skill's author must use {type}.", type=suited))
    if (origin := origin_in(provider.client.token_url)) and origin not in destinations:
        cause = msg("The token URL of {name} is at {origin}, which is not a destination.", name=name, origin=origin)
        raise _not_allowed(cause, origin, ())
    return provider


def _of_provider(
    execution: Execution, found: list[DestinationEntry], destinations: Destinations
) -> list[DestinationEntry]:
    """Returns those of the endpoint's destinations that may get the user's token. Raises if there is none."""
    provider = provider_of(execution, destinations)
    if allowed := [destination for destination in found if destination.origin in provider.origins]:
        return allowed
    cause = msg(
        "A token of {name} is sent only to its origins, and the skill's endpoint is elsewhere.", name=provider.name
    )
    fix = msg("The skill's author must correct the endpoint, or security must add the origin to the provider.")
    raise SkillwardError(Code.NOT_CONFIGURED, cause, fix)


def _possible_for_url(url: str, auth_variables: Sequence[str], access: DestinationAccess) -> list[DestinationEntry]:
    with contextlib.suppress(MissingVariableError):
        return [resolve_target(url, auth_variables, access).destination]
    if url.startswith(("stdio:", "sql:")):
        return [access.destinations[url]]
    parts, names = parse_endpoint(url), list(dict.fromkeys([*variables_in(url), *auth_variables]))
    with contextlib.suppress(MissingVariableError):
        return [_find_destination(parts, names, access)]
    if not (listing := _listing_origin_variables(parts, access.destinations)):
        raise _not_allowed(
            msg("The skill's destination does not list {names}.", names=", ".join(names)), "ORIGIN", names
        )
    if not (complete := [each for each in listing if each.variables.issuperset(names)]):
        _require_listed(names, listing[0])
    return complete


def _listing_origin_variables(parts: Sequence[EndpointPart], destinations: Destinations) -> list[DestinationEntry]:
    in_origin = {part.value for part in parts if part.place == "origin" and part.kind == "variable"}
    return [each for each in destinations.values() if each.variables >= in_origin]


def required_variables(execution: Execution, destination: DestinationEntry) -> set[str]:
    """Returns the variables that a worker must have. Every worker has the destination's secrets."""
    return _variables_read(execution, destination).difference(destination.secrets)


def _variables_read(execution: Execution, destination: DestinationEntry) -> set[str]:
    if execution.method == "python":
        return set(execution.env)
    if execution.endpoint.startswith(("stdio:", "sql:")):
        return set(destination.variables)
    urls = execution.endpoint, execution.auth.get("token_url", "")
    return {*(name for url in urls for name in variables_in(url)), *execution.auth_variables}


def resolve_target(url: str, auth_variables: Sequence[str], access: DestinationAccess) -> Target:
    key, token = (url, *auth_variables), variables_token()
    cached = access.destinations.resolved.get(key)
    if cached is None or cached[0] != token:
        cached = access.destinations.resolved[key] = token, _resolve(url, auth_variables, access)
    _check_developer(cached[1].destination, access)
    return cached[1]


def _check_developer(destination: DestinationEntry, access: DestinationAccess) -> None:
    if access.developer and access.developer[0] not in destination.developer_ids:
        if access.for_another_user:
            cause = msg("The right develop lets only its destination's developers call a skill for another user.")
        else:
            cause = msg("A dev version is unreviewed, so only its destination's developers may run it.")
        fix = msg(
            "Send X-Execution-Mode: dry-run, or have this run on the server: "
            "skillward allow {origin} --developer {account}",
            origin=destination.origin,
            account=access.developer[1],
        )
        raise SkillwardError(Code.FORBIDDEN, cause, fix)


def _resolve(url: str, auth_variables: Sequence[str], access: DestinationAccess) -> Target:
    if url.startswith("stdio:"):
        return _resolve_stdio(url, access)
    if url.startswith("sql:"):
        return _resolve_database(url, access)
    parts = parse_endpoint(url)
    names = list(dict.fromkeys([*variables_in(url), *auth_variables]))
    _refuse_platform_variables(names)
    destination = _find_destination(parts, names, access)
    _require_listed(names, destination)
    values = {name: _value_of(name, destination) for name in names}
    head, *rest = _fill(parts, values)
    _, path = split_origin(head.value) or ("", "")
    after_origin = {part.value for part in parts if part.kind == "variable" and part.place != "origin"}
    secrets = after_origin.intersection(destination.secrets)
    hidden = (values[name] for name in variables_in(url) if name in secrets or holds_a_credential(name, values[name]))
    encoded = (
        replace(part, value=quote(part.value, safe=_KEPT_IN_URLS)) if part.kind == "text" else part
        for part in (EndpointPart("text", path, "path"), *rest)
    )
    return Target(destination, values, tuple(encoded), tuple(hidden))


def _resolve_stdio(name: str, access: DestinationAccess) -> Target:
    """A stdio server's process gets the proxy's variables and all of its destination's. A manifest cannot choose."""
    if (destination := access.destinations.get(name)) is None:
        fix = msg('An admin must run on the server: skillward allow {name} --command "COMMAND"', name=name)
        raise SkillwardError(Code.NOT_CONFIGURED, msg("No command is set for {name}.", name=name), fix)
    return _with_variables(destination, sorted(destination.variables), proxy_variables())


def _with_variables(destination: DestinationEntry, names: Iterable[str], proxies: dict[str, str]) -> Target:
    values = proxies | {name: _value_of(name, destination) for name in names}
    hidden = [text for name, text in values.items() if name in destination.secrets or holds_a_credential(name, text)]
    for name, text in values.items():
        # A proxy's URL may be written without its scheme.
        if password := _PASSWORD_IN_URL.search(f"://{text}" if name in proxies else text):
            # A short password is often also a name, such as "postgres", and masking it would garble results.
            hidden += [text, *(each for each in (password[1], unquote(password[1])) if len(each) > 8)]
    return Target(destination, values, (), tuple(hidden))


def _find_package(execution: Execution, access: DestinationAccess) -> DestinationEntry:
    """Finds the most specific allowed package that contains both the skill's function and its estimate function."""
    functions = list(filter(None, (execution.function, execution.estimate)))
    first, *others = (name.partition(":")[0].split(".") for name in functions)
    shared = (first[:size] for size in range(len(first), 0, -1) if all(each[:size] == first[:size] for each in others))
    names = (f"python:{'.'.join(package)}" for package in shared)
    if (destination := next(filter(None, map(access.destinations.get, names)), None)) is None:
        command = " ".join([f"python:{first[0]} --path FOLDER", *(f"--env {name}" for name in execution.env)])
        cause = msg("No listed package holds {function}.", function=" and ".join(functions))
        fix = msg("An admin must run on the server: skillward allow {command}", command=command)
        raise SkillwardError(Code.NOT_CONFIGURED, cause, fix)
    return destination


def _resolve_package(execution: Execution, access: DestinationAccess) -> Target:
    destination = _find_package(execution, access)
    _require_listed(execution.env, destination)
    _check_developer(destination, access)
    listed = (name for name in execution.optional_env if name in destination.variables)
    present = (name for name in listed if name in destination.secrets or read_variable(name))
    return _with_variables(destination, [*execution.env, *present], proxy_variables())


def _resolve_database(name: str, access: DestinationAccess) -> Target:
    destination = access.destinations.get(name)
    if destination is None or len(destination.variables) != 1:
        raise _not_allowed(msg("{name} is not a listed database.", name=name), name, ["VARIABLE"])
    target = _with_variables(destination, destination.variables, {})
    for variable, url in target.values.items():
        if not url.startswith(("postgresql://", "postgres://", "sqlite:///")):
            cause = msg("The variable {name} does not hold a database's URL.", name=variable)
            fix = msg("An operator must set it to postgresql://USER@HOST/NAME or sqlite:////PATH.")
            raise SkillwardError(Code.NOT_CONFIGURED, cause, fix)
    return target


def _require_listed(names: Sequence[str], destination: DestinationEntry) -> None:
    _refuse_platform_variables(names)
    if unlisted := [name for name in names if name not in destination.variables]:
        cause = msg("The skill's destination does not list {names}.", names=", ".join(unlisted))
        raise _not_allowed(cause, destination.origin, unlisted)


def _refuse_platform_variables(names: Sequence[str]) -> None:
    for name in filter(is_platform_variable, names):
        cause = msg("{name} is one of the platform's own settings, which no skill can read.", name=name)
        raise SkillwardError(Code.NOT_CONFIGURED, cause, msg("The skill's author must use another variable."))


def _find_destination(parts: tuple[EndpointPart, ...], names: list[str], access: DestinationAccess) -> DestinationEntry:
    leading = [part for part in parts if part.place == "origin"]
    in_origin = [part.value for part in leading if part.kind == "variable"]
    for name in in_origin:
        if not any(name in destination.variables for destination in access.destinations.values()):
            raise _not_allowed(msg("No destination lists the variable {name}.", name=name), "ORIGIN", names)

    def origin_for(destination: DestinationEntry | None) -> str:
        return origin_in(_fill(leading, {name: _value_of(name, destination) for name in in_origin})[0].value)

    with_secrets = (each for each in access.destinations.values() if not each.secrets.keys().isdisjoint(in_origin))
    for each in with_secrets if in_origin else ():
        if each.variables.issuperset(in_origin) and origin_for(each) == each.origin:
            return each
    if not (origin := origin_for(None)):
        cause = msg("The skill's endpoint is not an http or https URL with a host and no password.")
        fix = msg("An operator must correct {where}.", where=", ".join(in_origin) or msg("the endpoint"))
        raise SkillwardError(Code.NOT_CONFIGURED, cause, fix)
    destination = access.destinations.get(origin)
    if destination is None or not destination.variables.issuperset(in_origin):
        # An origin that comes from a variable is not shown, because the variable might hold a secret.
        shown = msg("The origin in {names}", names=", ".join(in_origin)) if in_origin else origin
        cause = msg("{origin} is not a destination that this skill may reach.", origin=shown)
        raise _not_allowed(cause, "ORIGIN" if in_origin else origin, names)
    return destination


def _fill(parts: Sequence[EndpointPart], values: Mapping[str, str]) -> list[EndpointPart]:
    """Fills in the variables and joins adjacent text, so that the first part holds the whole origin."""
    filled: list[EndpointPart] = []
    for index, part in enumerate(parts):
        text = values[part.value] if part.kind == "variable" else part.value
        if part.kind == "variable" and part.place == "query":
            text = quote(text, safe="")
        elif part.kind == "variable" and index + 1 < len(parts) and parts[index + 1].value.startswith("/"):
            text = text.rstrip("/")
        if part.kind == "input":
            filled.append(part)
        elif filled and filled[-1].kind == "text":
            filled[-1] = EndpointPart("text", filled[-1].value + text, filled[-1].place)
        else:
            filled.append(EndpointPart("text", text, part.place))
    return filled


def is_set(name: str) -> bool:
    return _is_usable((read_variable(name) or "").strip())


def _is_usable(value: str) -> bool:
    return bool(value) and not CONTROL_CHARACTER.search(value)


def _value_of(name: str, destination: DestinationEntry | None) -> str:
    if destination and name in destination.secrets:
        return decrypt(destination.secrets[name])
    if _is_usable(value := (read_variable(name) or "").strip()):
        return value
    if not value and read_variable(f"{name}_FILE"):
        cause = msg("The file that {name}_FILE names is missing, empty, over 64 kB or not UTF-8.", name=name)
        raise MissingVariableError(Code.NOT_CONFIGURED, cause, msg("An operator must correct that file."))
    raise MissingVariableError.for_name(name, is_set=bool(value))


def _not_allowed(cause: str, origin: str, names: Sequence[str]) -> SkillwardError:
    command = " ".join(["skillward allow", origin, *(f"--env {name}" for name in names)])
    fix = msg("Security must allow it, under Destinations in the admin or on the server: {command}", command=command)
    return SkillwardError(Code.NOT_CONFIGURED, cause, fix)
