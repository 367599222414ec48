"""Compiles and evaluates the CEL expressions in rules. An error is always raised, and never returned as a value."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeAlias

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_math, ext_optional, ext_strings

_OBJECT = cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
VARIABLES = {
    **dict.fromkeys(("input", "skill", "agent", "user", "found"), _OBJECT),
    **dict.fromkeys(("output", "consent"), cel.Type.DYN),
    "history": cel.Type.List(_OBJECT),
    "now": cel.Type.TIMESTAMP,
}
_ENVIRONMENT = cel.NewEnv(
    variables=VARIABLES,
    extensions=[ext_strings.ExtStrings(), ext_optional.ExtOptional(), ext_math.ExtMath(), ext_bindings.ExtBindings()],
)
_NUMBERS = (cel.Type.INT, cel.Type.UINT, cel.Type.DOUBLE)

_STRING_OR_COMMENT = re.compile(
    r"""\b[bB]?[rR](\"\"\"|'''|["']).*?\1|(\"\"\"|'''|["'])(?:\\.|[^\\])*?\2|//[^\n]*""", re.DOTALL
)
_PATH = re.compile(rf"(?<![\w.])(?<!\.\?)({'|'.join(VARIABLES)})\b((?:\.\??\w+\b(?!\s*\())*)")
_BOUND_NAME = re.compile(r"\.(?:all|exists|exists_one|map|filter|bind|optMap|optFlatMap)\(\s*(\w+)\s*,")
_COMPILE_ERROR = re.compile(r"<input>:(\d+):(\d+): (.*?)(?: \(in container ''\))?$", re.MULTILINE)
_MISSING_KEY = re.compile(r'Key not found in map : "(\w+)"')
# The library's error text may quote a value from the input, so it is replaced with one of these causes.
_CAUSES = {
    "Key not found": "it reads a field that is missing",
    "non-message type": "it reads a field of null, or of something that is no object",
    "null_type": "it uses a value that is null",
    **dict.fromkeys(("(int64, double)", "(double, int64)"), "it mixes an integer and a double, without double()"),
    "No matching overloads": "a value is not of the type that it needs",
    "Timestamp conversion": "a text is not a whole time, such as 2026-01-05T09:00:00Z",
    "timezone": "it names no time zone",
    "regular expression": "its regular expression is invalid",
    "by zero": "it divides by zero",
}
# Most rules have one of these constants as a condition or an amount, so they are looked up rather than evaluated.
_CONSTANTS = {"true": True, "false": False, "1": 1}
_DECIMAL = re.compile(r"-?[0-9]{1,20}(\.[0-9]{1,20})?")

# The variables that an expression reads. Calling `bind` on them first is faster only if several expressions follow.
Facts: TypeAlias = cel.Activation | dict[str, Any]


class ExpressionError(Exception):
    """An expression could not be evaluated. The message says why, and holds no value from the call."""


def bind(facts: Mapping[str, Any]) -> Facts:
    """Prepares facts for evaluation. Except for `now`, a variable that holds a non-JSON value becomes an error."""
    return _ENVIRONMENT.Activation(facts)


class Expression:
    def __init__(self, text: str) -> None:
        self.text, self.problem = text, ""
        self._compiled: cel.Expression | None = None
        try:
            self._compiled = _ENVIRONMENT.compile(text)
        except RuntimeError as error:
            found = _COMPILE_ERROR.search(str(error))
            self.problem = f"line {found[1]}, column {found[2]}: {found[3]}" if found else str(error)
        # The text without its strings and comments.
        self.code = code = _STRING_OR_COMMENT.sub("''", text)
        # The fields that the expression reads with dot notation, such as ("input", "price") for input.price.
        self.paths = list(dict.fromkeys((name, *re.findall(r"\w+", rest)) for name, rest in _PATH.findall(code)))
        self.variables = frozenset(path[0] for path in self.paths)
        self.shadowed_names = frozenset(_BOUND_NAME.findall(code))

    @property
    def may_be_condition(self) -> bool:
        return self._compiled is not None and self._compiled.return_type() in (cel.Type.BOOL, cel.Type.DYN)

    @property
    def may_be_amount(self) -> bool:
        return self._compiled is not None and self._compiled.return_type() in (*_NUMBERS, cel.Type.DYN)

    def value(self, facts: Facts) -> Any:
        if self.text in _CONSTANTS:
            return _CONSTANTS[self.text]
        if self._compiled is None:
            raise ExpressionError("it does not compile")
        try:
            result = self._compiled.eval(None, facts) if isinstance(facts, dict) else self._compiled.eval(facts)
            value = result.plain_value()
        except RuntimeError:
            raise ExpressionError("it takes too many steps, or meets a value that CEL cannot hold") from None
        # The library returns an error as a string, so a string's CEL type must be checked.
        if isinstance(value, str) and result.type() == cel.Type.ERROR:
            raise ExpressionError(self._cause(value))
        return value

    def _cause(self, error: str) -> str:
        if (missing := _MISSING_KEY.search(error)) and any(missing[1] in path for path in self.paths):
            return f"it reads {missing[1]}, which is missing"
        return next((cause for sign, cause in _CAUSES.items() if sign in error), "a value is out of its range")

    def holds(self, facts: Facts) -> bool:
        if not isinstance(value := self.value(facts), bool):
            raise ExpressionError("its condition is neither true nor false")
        return value

    def amount(self, facts: Facts) -> Decimal:
        """Evaluates an amount. A double is rounded to the 15 digits that it can hold, so that 0.1 * 3.0 is 0.3."""
        value = self.value(facts)
        if type(value) is float:
            amount = Decimal(f"{value:.15g}")
        elif type(value) is int or (isinstance(value, str) and _DECIMAL.fullmatch(value)):
            amount = Decimal(value)
        else:
            amount = Decimal("NaN")
        if not amount.is_finite():
            raise ExpressionError("its amount is not a number")
        if amount < 0:
            raise ExpressionError("its amount is negative")
        return amount


compiled = lru_cache(maxsize=8192)(Expression)


def any_of(conditions: Sequence[Expression]) -> Expression:
    """Joins conditions with "or". The result is false only if all are: in CEL, only a true operand hides an error."""
    if any(condition.problem for condition in conditions):
        return compiled("true")
    return compiled(" || ".join(f"({condition.text}\n)" for condition in conditions) or "false")
