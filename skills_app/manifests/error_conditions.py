"""Compiles and evaluates `response.error_when` and `response.error_status`, which find an error in a 2xx reply."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_math, ext_optional, ext_strings

from skills_app.formats.cel_values import lenient_facts
from skills_app.messages import msg, shorten

_DEFAULT_STATUS = 400
_ENVIRONMENT = cel.NewEnv(
    variables={"response": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
    extensions=[ext_strings.ExtStrings(), ext_optional.ExtOptional(), ext_math.ExtMath(), ext_bindings.ExtBindings()],
)
_PARTS = ("body", "status_code", "headers")
_STRING = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""")
# Matches each use of `response`, with the part and the field that follow it. A method, such as size(), is no field.
_USE = re.compile(r"(?<![\w.?])response\b(?:\.\??(\w+)\b(?!\s*\()(?:\.\??(\w+)\b(?!\s*\())?)?")
_COMPILE_ERROR = re.compile(r"<input>:\d+:\d+: (.*?)(?: \(in container ''\))?$", re.MULTILINE)


class ReplyExpression:
    def __init__(self, text: str) -> None:
        self._compiled, self._why_not_compiled = None, ""
        try:
            self._compiled = _ENVIRONMENT.compile(text)
        except RuntimeError as error:
            self._why_not_compiled = found[1] if (found := _COMPILE_ERROR.search(str(error))) else str(error)
        self._parts = {part for part, _ in _USE.findall(_STRING.sub("''", text)) if part}
        # CEL copies all that it is given, so it gets only the body's fields that are named here. "" means all of them.
        self._fields = {field if part else "" for part, field in _USE.findall(text) if part in ("body", "")}
        self._words = set(re.findall(r"[\w-]+", text))

    def problem(self, *types: cel.Type) -> str | None:
        """Says why the expression is invalid, or can never give one of these types."""
        if self._compiled is None:
            return shorten(self._why_not_compiled, 200)
        if unknown := sorted(self._parts - set(_PARTS)):
            return msg("response has body, status_code and headers, but no {name}", name=unknown[0])
        if self._compiled.return_type() not in (*types, cel.Type.DYN):
            return msg("it gives a value of the wrong type")
        return None

    def value(self, body: Any, status: int, headers: Mapping[str, str]) -> Any:
        """Returns None if the expression has no value for this reply, as when it reads a field that is missing."""
        if self._compiled is None:
            return None
        if "" not in self._fields:
            body = {key: body[key] for key in self._fields if key in body} if isinstance(body, dict) else None
        # A header can be read in whatever case the expression spells it.
        headers = {**headers, **{word: headers[word.lower()] for word in self._words if word.lower() in headers}}
        response = lenient_facts({"body": body, "status_code": status, "headers": headers})
        try:
            result = self._compiled.eval(None, {"response": response})
            return None if result.type() == cel.Type.ERROR else result.plain_value()
        except RuntimeError:
            return None


_compiled = lru_cache(maxsize=4096)(ReplyExpression)


def condition_problem(error_when: str) -> str | None:
    return _compiled(error_when).problem(cel.Type.BOOL)


def status_problem(error_status: str) -> str | None:
    if error_status.strip().isdecimal() and not _as_status(error_status.strip()):
        return msg("it is not from 400 to 599")
    return _compiled(error_status).problem(cel.Type.INT, cel.Type.UINT, cel.Type.DOUBLE)


def status_of_error(
    error_when: str, error_status: str, body: Any, status: int, headers: Mapping[str, str]
) -> int | None:
    """Returns the status that a 2xx reply stands for if it is an error, or else None. `headers` has lowercase names."""
    if _compiled(error_when).value(body, status, headers) is not True:
        return None
    given = _compiled(error_status).value(body, status, headers) if error_status else None
    return _as_status(given) or _DEFAULT_STATUS


def _as_status(value: Any) -> int | None:
    found = re.fullmatch(r"([45][0-9][0-9])(\.0)?", str(value))
    return int(found[1]) if found else None
