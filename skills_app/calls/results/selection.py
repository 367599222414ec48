"""Selects from a result with JMESPath.

An expression such as [@,@]|[@,@] doubles its value at each step, so both time and size are limited.
"""

import time
from collections.abc import Iterator
from typing import Any

import jmespath
from jmespath.functions import Functions, signature
from jmespath.visitor import TreeInterpreter

from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import checked_to_json, from_json
from skills_app.formats.pauses import give_way
from skills_app.limits import MIB
from skills_app.messages import msg, shorten

_MAX_SECONDS = 2
_MAX_GROWTH = 8
_BUILDERS = ("multi_select_list", "key_val_pair", "function_expression")


class _TooMuchError(Exception):
    pass


class _SelectionFunctions(Functions):
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes

    @signature({"types": ["string"]})
    def _func_lines(self, text: str) -> list[str]:
        """JMESPath has no way to look inside a text, and a fetched page is one."""
        return text.splitlines()

    @signature({"types": ["string"]}, {"types": ["array-string"]})
    def _func_join(self, separator: str, texts: list[str]) -> str:
        if len(separator) * len(texts) > self._max_bytes:
            raise _TooMuchError
        return separator.join(texts)


class _LimitedInterpreter(TreeInterpreter):
    def __init__(self, tree: dict[str, Any], max_bytes: int) -> None:
        super().__init__(jmespath.Options(custom_functions=_SelectionFunctions(max_bytes)))
        self._bytes_left, self._deadline = max_bytes, time.thread_time() + _MAX_SECONDS
        self._counted = set(_copied_nodes(tree))

    def visit(self, node: dict[str, Any], value: Any) -> Any:
        give_way()
        result = super().visit(node, value)
        if id(node) in self._counted:
            self._bytes_left -= len(checked_to_json(result))
        if self._bytes_left < 0 or time.thread_time() > self._deadline:
            raise _TooMuchError
        return result


def _copied_nodes(node: dict[str, Any]) -> Iterator[int]:
    """Yields the id of each node whose result can make a value grow: a literal, or a part of a new value."""
    if node["type"] == "literal":
        yield id(node)
    for child in (each for each in node["children"] if isinstance(each, dict)):
        if node["type"] in _BUILDERS and child["type"] != "expref":
            yield id(child)
        yield from _copied_nodes(child)


def select_from(data: Any, expression: str) -> Any:
    """Raises SkillwardError."""
    try:
        tree = jmespath.compile(expression).parsed
        selected = _LimitedInterpreter(tree, _MAX_GROWTH * len(checked_to_json(data)) + MIB).visit(tree, data)
        return from_json(checked_to_json(selected))
    except _TooMuchError:
        cause = msg("The selection takes too long, or builds far more than the result holds.")
        raise SkillwardError(Code.TOO_LARGE, cause, msg("Use a simpler one.")) from None
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        cause = msg("The selection cannot be applied: {why}", why=_why(error))
        suggestion = msg(
            "Write JMESPath, such as items[?contains(name, 'Li')].id or lines(text)[?contains(@, 'refund')]."
            " Put a name that is not plain English in double quotes."
        )
        raise SkillwardError(Code.BAD_REQUEST, cause, suggestion) from None


def _why(error: Exception) -> str:
    if isinstance(error, jmespath.exceptions.JMESPathTypeError):  # Its own text would quote a value of any size.
        facts = {"name": error.function_name, "given": error.actual_type, "wanted": ", ".join(error.expected_types)}
        return msg("{name}() got {given}, and needs {wanted}.", **facts)
    if isinstance(error, jmespath.exceptions.JMESPathError):
        return shorten(str(error), 300)
    return msg("It is not valid for the values that it meets.")
