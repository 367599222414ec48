"""The URI of an MCP resource, or an RFC 6570 template for many.

The library only expands a template. The RFC does not define matching, so that is done here, with RE2.
"""

import re
import unicodedata
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from uritemplate import URITemplate

from skills_app.messages import msg

MAX_URI_LENGTH = 8000

_EXPRESSION = re.compile(r"\{([+#./;?&]?)(\w[\w.-]*\*?(?:,\w[\w.-]*\*?)*)\}")
_QUERY_EXPRESSIONS = re.compile(r"\{\?[^{}]*\}(?:\{[?&][^{}]*\})+")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:")
_RESERVED_IN_PATHS = ":/[]@!$&'()*+,;="
_MAX_VARIABLES = 50

# Of the templates that cover a URI, the one with the greatest of these is the narrowest.
Narrowness = tuple[int, ...]


class Variable(NamedTuple):
    name: str
    # The RFC's operator, or "" for none.
    operator: str
    has_slashes: bool

    @property
    def is_required(self) -> bool:
        return self.operator in ("", "+")


class UriTemplate:
    """A URI is a template with no variables. Values are plain text, with no percent-encoding."""

    def __init__(self, text: str) -> None:
        """Raises ValueError, with a message that says what is wrong."""
        self.text = text
        self._parts: list[str | Variable] = []
        pieces = _EXPRESSION.split(text)
        for literal, operator, names in zip(pieces[::3], [*pieces[1::3], ""], [*pieces[2::3], ""], strict=True):
            self._parts.append(literal)
            for index, name in enumerate(filter(None, names.split(","))):
                has_slashes = operator in ("+", "#") or (name.endswith("*") and operator in ("", "/"))
                self._parts += [","] if index and operator in ("", "+") else []
                self._parts.append(Variable(name.rstrip("*"), operator, has_slashes))
        self.variables = [part for part in self._parts if isinstance(part, Variable)]
        if not _SCHEME.match(text):
            raise ValueError(msg("it does not begin with a scheme, such as file:"))
        if re.search(r"[{}\x00-\x1f]", "".join(pieces[::3])):
            raise ValueError(msg("it has a stray brace, a line break, or an expression that is not supported"))
        if len({each.name for each in self.variables}) < len(self.variables) or len(self.variables) > _MAX_VARIABLES:
            raise ValueError(msg("it repeats a variable, or has more than {most}", most=_MAX_VARIABLES))

    def expand(self, values: Mapping[str, str]) -> str:
        given: dict[str, Any] = {}
        for name, operator, has_slashes in (each for each in self.variables if each.name in values):
            given[name] = values[name]
            if has_slashes:
                # The library would let ?, # and % through, with which a value could name another resource.
                given[name] = values[name].split("/") if operator == "/" else quote(values[name], _RESERVED_IN_PATHS)
        return self._expander.expand(given)

    @cached_property
    def _expander(self) -> URITemplate:
        # By the RFC, {?a}{&b} gives no question mark if a is missing.
        text = _QUERY_EXPRESSIONS.sub(lambda found: re.sub(r"\}\{.", ",", found[0]), self.text)
        # FastMCP writes {path*} for what the RFC writes as {+path}.
        return URITemplate(re.sub(r"\{(\w[^{}]*\*[^{}]*)\}", r"{+\1}", text))

    def match(self, uri: str) -> dict[str, str] | None:
        """Returns the values for which the template gives this URI, or None. The query may be in any order."""
        if not self.variables:
            return {} if _encoded(uri) == _encoded(self.text) else None
        rest, values = self._without_query_variables(_encoded(uri))
        if (found := self._pattern.fullmatch(rest)) is None:
            return None
        names = (each.name for each in self.variables if each.operator not in ("?", "&"))
        values |= {name: value for name, value in zip(names, found.groups(), strict=True) if value is not None}
        try:
            return {name: unquote(value, errors="strict") for name, value in values.items()}
        except UnicodeDecodeError:
            return None

    def _without_query_variables(self, uri: str) -> tuple[str, dict[str, str]]:
        names, values = {each.name for each in self.variables if each.operator in ("?", "&")}, dict[str, str]()
        rest, hash_sign, fragment = uri.partition("#")
        path, _, query = rest.partition("?")
        others = []
        for pair in filter(None, query.split("&")):
            name, _, value = pair.partition("=")
            if (name := unquote(name)) in names and name not in values:
                values[name] = value
            else:
                others.append(pair)
        return path + "?" * bool(others) + "&".join(others) + hash_sign + fragment, values

    @cached_property
    def _pattern(self) -> Any:
        pattern, ends = "", "?#"
        for part in self._parts:
            if isinstance(part, str):
                pattern += re.escape(_encoded(part))
                ends = "&#" if "?" in part else ends
            elif part.operator not in ("?", "&"):
                pattern += _pattern_of(part, ends, is_lazy=self._is_before_an_optional_part(part))
        return _compiled(pattern)

    def _is_before_an_optional_part(self, variable: Variable) -> bool:
        """In {name}{.ext}, the name must leave something for the extension."""
        following = next(filter(None, self._parts[self._parts.index(variable) + 1 :]), None)
        return variable.is_required and isinstance(following, Variable) and not following.is_required

    @cached_property
    def _path(self) -> list[str | Variable]:
        """The parts before the query and the fragment, with their text folded."""
        path: list[str | Variable] = []
        for part in self._parts:
            if isinstance(part, Variable) and part.operator in ("?", "&", "#"):
                break
            path.append(part if isinstance(part, Variable) else _folded(_split(part)[0]))
            if isinstance(part, str) and _split(part)[0] != part:
                break
        return path

    @cached_property
    def fixed_path(self) -> str | None:
        """The `path_key` of every URI that it gives, or None if its path has a variable."""
        has_variable = any(isinstance(part, Variable) for part in self._path)
        return None if has_variable else path_key(_EXPRESSION.split(self.text)[0])

    @cached_property
    def _path_pattern(self) -> Any:
        patterns = (
            "/+".join(map(re.escape, re.split("/+", part))) if isinstance(part, str) else _pattern_of(part, "")
            for part in self._path
        )
        return _compiled("".join(patterns).removesuffix("/+") + "/*")

    def narrowness(self, uri: str) -> Narrowness | None:
        """Returns None if the template does not cover the URI. This is more lenient than `match`.

        A server may ignore case, encoding, repeated slashes and unknown parameters, so these are ignored here too.
        """
        key, paths, parameters = _as_compared(uri)
        if not (any(map(self._path_pattern.fullmatch, paths)) if self.fixed_path is None else self.fixed_path == key):
            return None
        own = {each for each in _split(_EXPRESSION.sub(_placeholder, self.text))[1] if "{" not in each}
        if not own <= parameters:
            return None
        literal = re.sub("/+", "/", "".join(part for part in self._path if isinstance(part, str))).rstrip("/")
        in_path = [part for part in self._path if isinstance(part, Variable)]
        is_exact = own == parameters and len(in_path) == len(self.variables)
        return not in_path, len(literal), -sum(each.has_slashes for each in in_path), len(own), is_exact


template_of = lru_cache(maxsize=8192)(UriTemplate)


def path_key(uri: str) -> str:
    """Returns the URI without its query and fragment, spelled so that what a server may take for one path is equal."""
    return re.sub("/+", "/", _folded(_split(uri)[0])).rstrip("/")


def has_dot_segment(uri: str) -> bool:
    return not {".", ".."}.isdisjoint(re.split("[/:]", path_key(uri)))


@lru_cache(maxsize=1)
def _as_compared(uri: str) -> tuple[str, set[bytes], set[str]]:
    """Returns the URI's key, its folded paths and its parameters. It is cached, since each template asks in turn."""
    path, parameters = _split(_encoded(uri))
    # Some servers decode a slash before they match, and others after.
    paths = {_folded(each).encode() for each in (path, re.sub("%2F|%5C", "%00", path))}
    return path_key(uri), paths, parameters


def _placeholder(expression: re.Match[str]) -> str:
    return {"?": "?{}", "&": "&{}", "#": "#{}"}.get(expression[1], "{}")


def _split(uri: str) -> tuple[str, set[str]]:
    """Returns the URI's path, and its parameters and fragment, folded."""
    path, *rest = re.split("[?#]", uri, maxsplit=1)
    return path, set(map(_folded, filter(None, re.split("[?&#]", "".join(rest)))))


def _encoded(text: str) -> str:
    """Clients differ in whether they percent-encode Chinese or a space, and in the case of the digits."""
    encoded = quote(text, _RESERVED_IN_PATHS + "?#%", errors="replace")
    return re.sub("%[0-9a-fA-F]{2}", lambda escape: escape[0].upper(), encoded)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", unquote(text)).casefold().replace("\\", "/")


def _pattern_of(variable: Variable, ends: str, *, is_lazy: bool = False) -> str:
    """Returns a pattern with one group. No value holds any of the characters in `ends`."""
    name, operator, has_slashes = variable
    ends = "" if operator == "#" else ends + "/" * (not has_slashes) + operator * (operator in (".", ";"))
    value = f"({f'[^{ends}]' if ends else '.'}{'*' if has_slashes or operator else '+'}{'?' * is_lazy})"
    if variable.is_required:
        return value
    start = f";(?i:{re.escape(name)})=?" if operator == ";" else re.escape(operator)
    return f"(?:{start}{value})?"


def _compiled(pattern: str) -> Any:
    """Python's own engine could take minutes over a long URI and a template with several variables."""
    import re2

    return re2.compile(f"(?s){pattern}")
