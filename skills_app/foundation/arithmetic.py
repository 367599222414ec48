"""The skill `calculate`: exact arithmetic, with a limit on the size of every intermediate number."""

import ast
import operator
import re
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

_MAX_VALUE = 10**300
# A fraction with more bits than this is rounded to a float, so that sums of fractions cannot grow without limit.
_MAX_BITS = 4096
_MAX_EXACT_DIGITS = 30
_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
# Maps full-width characters and math signs to ASCII. Unicode normalization would wrongly read 2² as 22.
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans("×÷−", "*/-")
_TOKEN = re.compile(r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|\*\*|//|[-+*/%()]|(?P<other>\w+|\S)")
_ONLY_ARITHMETIC = "Use only numbers, parentheses and + - * / // % **, as in (2 + 3) ** 2."
# % clearly means a remainder in 7 % 3, 7%3 and 7 % -3. Any other % may have been meant as a percentage.
_MAY_BE_PERCENT = re.compile(r"%(?![\d.(])(?!(?<=\s%)\s+-?[\d.(])")
_AMBIGUOUS_PERCENT = (
    "% could mean a percentage or a remainder (modulo) here.",
    "Write a percentage as (10 / 100), and a remainder with a space on each side, as in 7 % 3.",
)
_TOO_LARGE = "A number in it is too large.", "Keep every number, and every part of the result, within 1e300."
_OUT_OF_RANGE = "A number in it is too large or too small.", "Keep every number from 1e-300 to 1e300."


class _ExpressionRefusedError(Exception):
    """The expression is refused. The arguments are a message and a suggestion."""


def calculate(input_data: dict[str, Any], context: dict[str, Any]) -> dict[str, Any]:
    try:
        result = _evaluate(input_data["expression"])
    except _ExpressionRefusedError as refusal:
        context["refuse"](*refusal.args)
    except ZeroDivisionError:
        context["refuse"]("It divides by zero.", "Change the divisor.")
    except OverflowError:
        context["refuse"](*_TOO_LARGE)
    except (SyntaxError, RecursionError, MemoryError):
        context["refuse"]("It is not a whole expression, or is nested too deeply.", _ONLY_ARITHMETIC)
    return {"result": _as_number(result)}


def _as_number(result: Fraction) -> int | float | Decimal:
    if result.denominator == 1:
        return int(result)
    written = Context(prec=_MAX_EXACT_DIGITS).divide(result.numerator, result.denominator)
    return written if written == result else float(result)


def _evaluate(expression: str) -> Fraction:
    """Replaces each number by its index before parsing, so Python's parser sees only operators and small integers."""
    numbers, words = list[Fraction](), []
    if _MAY_BE_PERCENT.search(text := expression.translate(_TO_ASCII)):
        raise _ExpressionRefusedError(*_AMBIGUOUS_PERCENT)
    for token in _TOKEN.finditer(text):
        if token["other"]:
            raise _ExpressionRefusedError(f"{token['other'][:40]!r} is not arithmetic.", _ONLY_ARITHMETIC)
        words.append(str(len(numbers)) if token["number"] else token[0])
        numbers += [_number(token["number"])] if token["number"] else []
    return _value(ast.parse(" ".join(words), mode="eval").body, numbers)


def _number(text: str) -> Fraction:
    if len(text.lower().partition("e")[2]) > 5 or abs(Decimal(text).adjusted()) > 300:
        raise _ExpressionRefusedError(*_OUT_OF_RANGE)
    return _bounded(Fraction(Decimal(text)))


def _value(node: ast.expr, numbers: list[Fraction]) -> Fraction:
    match node:
        case ast.Constant(value=int(index)):
            return numbers[index]
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return _value(operand, numbers) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left=left, op=sign, right=right):
            apply = _power if isinstance(sign, ast.Pow) else _OPERATORS[type(sign)]
            return _bounded(Fraction(apply(_value(left, numbers), _value(right, numbers))))
    raise _ExpressionRefusedError("It is not a whole expression.", f"Write * for each product. {_ONLY_ARITHMETIC}")


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    """Raises `base` to `exponent`, exactly if the exponent is whole and the result is small enough."""
    if exponent.denominator == 1 and _bits(base) * abs(exponent) <= _MAX_BITS:
        return base ** int(exponent)
    if base < 0 and exponent.denominator != 1:
        raise _ExpressionRefusedError("Its result is not a real number.", "Take no root of a negative number.")
    # repr() gives the float's shortest digits, so that a rounded root does not look like an exact 30-digit number.
    return Fraction(repr(float(abs(base)) ** float(exponent))) * (-1 if base < 0 and exponent % 2 else 1)


def _bits(number: Fraction) -> int:
    return max(number.numerator.bit_length(), number.denominator.bit_length())


def _bounded(number: Fraction) -> Fraction:
    if abs(number) > _MAX_VALUE:
        raise _ExpressionRefusedError(*_TOO_LARGE)
    return number if _bits(number) <= _MAX_BITS else Fraction(float(number))
