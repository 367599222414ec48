"""Says why a value fails its schema, and what to send instead, in words that a model can act on."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import Path, as_text, pointer, to_json
from skills_app.messages import either, joined, listed, msg, nearest, phrase, shorten
from skills_app.schemas.first_errors import first_errors
from skills_app.schemas.redaction import Secrets
from skills_app.schemas.samples import FORMAT_SAMPLES
from skills_app.schemas.schema import Node, Schema, first_of, properties_of, types_of

MAX_VIOLATIONS = 100
MAX_LISTED = 50

_TYPE_NAMES = {
    "string": msg("a string"),
    "integer": msg("an integer"),
    "number": msg("a number"),
    "boolean": msg("true or false"),
    "array": msg("an array"),
    "object": msg("an object"),
    "null": msg("null"),
}
# For each keyword that sets a limit: the text for a value that breaks the limit, and the text for what is wanted.
_LIMITS = {
    "minimum": (phrase("{value} is less than {limit}"), phrase("at least {limit}")),
    "exclusiveMinimum": (phrase("{value} is not greater than {limit}"), phrase("greater than {limit}")),
    "maximum": (phrase("{value} is greater than {limit}"), phrase("at most {limit}")),
    "exclusiveMaximum": (phrase("{value} is not less than {limit}"), phrase("less than {limit}")),
    "multipleOf": (phrase("{value} is not a multiple of {limit}"), phrase("a multiple of {limit}")),
    "minLength": (phrase("{value} is shorter than {limit} characters"), phrase("at least {limit} characters")),
    "maxLength": (phrase("{value} is longer than {limit} characters"), phrase("at most {limit} characters")),
    "pattern": (phrase("{value} does not match {limit}"), phrase("matching {limit}")),
    "format": (phrase("{value} is not a valid {limit}"), phrase("in {limit} format")),
    "minItems": (phrase("has fewer than {limit} items"), phrase("at least {limit} items")),
    "maxItems": (phrase("has more than {limit} items"), phrase("at most {limit} items")),
    "minProperties": (phrase("has fewer than {limit} fields"), phrase("at least {limit} fields")),
    "maxProperties": (phrase("has more than {limit} fields"), phrase("at most {limit} fields")),
}


@dataclass(frozen=True)
class Violation:
    path: Path
    problem: str
    suggestion: str

    def __str__(self) -> str:
        return (
            msg("{field}: {problem}", field=field_name(self.path), problem=self.problem) if self.path else self.problem
        )

    def as_detail(self) -> dict[str, Any]:
        return {"path": pointer(self.path), "message": self.problem, "suggestion": self.suggestion}


def invalid_input(violations: list[Violation]) -> SkillwardError:
    return SkillwardError(
        Code.VALIDATION_FAILED,
        joined(violations, msg("; ")),
        joined(dict.fromkeys(violation.suggestion for violation in violations)),
        details=[violation.as_detail() for violation in violations],
    )


def field_name(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{shorten(step, 80)}" for step in path)
    return "".join(steps).removeprefix(".") or msg("the input")


def find_violations(schema: Schema, value: Any, shown: Any, hidden: Secrets) -> list[Violation]:
    """Lists the ways in which `value` fails the schema. Messages quote only `shown`, its redacted copy."""
    if schema.accepts(value):
        return []
    explainer = _Explainer(schema, shown, hidden)
    invalid = explainer.explain_all(first_errors(schema, value, MAX_VIOLATIONS))
    unlisted = map(explainer.unlisted, schema.unlisted_fields(value))
    return list(dict.fromkeys(islice(chain(invalid, unlisted), MAX_VIOLATIONS)))


def _listed(values: Iterable[Any]) -> str:
    texts = [shorten(as_text(value), 80) or '""' for value in values]
    return ", ".join(texts[:MAX_LISTED]) + (", …" if len(texts) > MAX_LISTED else "")


def _with_limit(template: str, limit: Any, **facts: Any) -> str:
    message = msg(re.sub(r"(\{limit\} \w+)s$", r"\1", template) if limit == 1 else template, limit=limit, **facts)
    message.template = template  # Only English has a singular.
    return message


def describe(nodes: list[Node]) -> str:
    """Describes what the schemas accept, such as "an integer (at least 1, at most 50)"."""
    if allowed := [value for node in nodes for value in node.get("enum", [node["const"]] if "const" in node else [])]:
        return msg("one of: {values}", values=_listed(allowed))
    kind = either(_TYPE_NAMES[name] for name in types_of(nodes)) or msg("a value")
    limits = [
        _with_limit(wanted, limit)
        for keyword, (_, wanted) in _LIMITS.items()
        if not isinstance(limit := first_of(nodes, keyword, False), bool)
    ]
    if sample := FORMAT_SAMPLES.get(first_of(nodes, "format")):
        limits.append(msg("such as {sample}", sample=sample))
    if first_of(nodes, "uniqueItems"):
        limits.append(msg("no item twice"))
    if fields := properties_of(nodes):
        limits.append(msg("with the fields {fields}", fields=_listed(fields)))
    return msg("{kind} ({limits})", kind=kind, limits=listed(limits)) if limits else kind


def problem_of(error: Any, value: str) -> str:
    """Says how a value breaks a keyword that judges it as a whole. `value` is what the sentence calls it."""
    keyword, facts = error.kind.name, error.kind.as_dict()
    if keyword in _LIMITS:
        return _with_limit(_LIMITS[keyword][0], next(iter(facts.values())), value=value)
    if keyword == "type":
        return msg("{value} is not {kinds}", value=value, kinds=either(_TYPE_NAMES[name] for name in facts["types"]))
    if keyword == "uniqueItems":
        return msg("has the same item twice")
    if keyword in ("enum", "const", "not", "falseSchema"):
        return msg("{value} is not allowed", value=value)
    return msg("{value} does not meet the schema's {keyword} rule", value=value, keyword=keyword)


def plausible_branches(error: Any) -> list[list[Any]]:
    """Returns the errors of each branch of a failed `anyOf` or `oneOf` that at least allows the value's type."""

    def has_the_type(errors: list[Any]) -> bool:
        return not any(e.kind.name == "type" and e.instance_path == error.instance_path for e in errors)

    return list(filter(has_the_type, error.kind.as_dict()["context"]))


class _Explainer:
    def __init__(self, schema: Schema, shown: Any, hidden: Secrets) -> None:
        self.schema, self.shown, self.hidden = schema, shown, hidden

    def explain_all(self, errors: Iterable[Any]) -> Iterator[Violation]:
        for error in errors:
            for violation in self._explain(error, self._path(error)):
                own = first_of(self.schema.at(violation.path), "x-suggestion")
                yield replace(violation, suggestion=joined((own, violation.suggestion))) if own else violation

    def unlisted(self, path: Path) -> Violation:
        *parent, name = (self.hidden.scrub_key(step) if isinstance(step, str) else step for step in path)
        return self._unknown(tuple(parent), str(name))

    def _path(self, error: Any) -> Path:
        # The library reports a key made of digits as an index.
        path: list[str | int] = []
        value = self.shown
        for step in error.instance_path:
            is_key = isinstance(value, dict) or isinstance(step, str)
            path.append(self.hidden.scrub_key(str(step)) if is_key else step)
            value = step_into(value, path[-1])
        return tuple(path)

    def _shown_at(self, path: Path) -> Any:
        value = self.shown
        for step in path:
            value = step_into(value, step)
        return value

    def _explain(self, error: Any, path: Path) -> Iterator[Violation]:
        keyword, facts = error.kind.name, error.kind.as_dict()
        if keyword == "required":
            yield self._missing(path, facts["property"])
        elif keyword in ("additionalProperties", "unevaluatedProperties"):
            yield from (self._unknown(path, self.hidden.scrub_key(name)) for name in facts["unexpected"])
        elif keyword in ("anyOf", "oneOf") and not all(facts["context"]):
            suggestion = msg("Keep {field} to exactly one of its allowed forms.", field=field_name(path))
            yield Violation(path, msg("matches more than one of the allowed forms"), suggestion)
        elif keyword in ("anyOf", "oneOf"):
            yield from self._explain_alternatives(error, path, facts["context"])
        elif keyword == "falseSchema":
            yield Violation(path, msg("is not allowed"), msg("Leave out {field}.", field=field_name(path)))
        else:
            problem = problem_of(error, shorten(to_json(self._shown_at(path)), 60))
            yield Violation(path, problem, self._suggestion(error, path))

    def _suggestion(self, error: Any, path: Path) -> str:
        holder = self.schema.resolve("#" + pointer(error.schema_path[:-1]).replace("%", "%25"))
        nodes = self.schema.expand(holder, certain=True) + self.schema.at(path, certain=True)
        keyword = error.kind.name
        if keyword in ("not", "contains", "propertyNames") and keyword in (holder or ()):
            rule = shorten(to_json({keyword: holder[keyword]}), 200)
            return msg("Change {field} so that it meets {rule}.", field=field_name(path), rule=rule)
        nodes = list({id(node): node for node in nodes}.values())
        return msg("Set {field} to {wanted}.", field=field_name(path), wanted=describe(nodes))

    def _missing(self, parent: Path, name: str) -> Violation:
        path, given = (*parent, name), self._shown_at(parent)
        known = properties_of(self.schema.at(parent))
        unknown_keys = [key for key in given if key not in known][:MAX_LISTED] if isinstance(given, dict) else []
        if misspelt := [key for key in unknown_keys if nearest(key, known) == [name]]:
            return Violation(path, msg("is required"), self._rename(parent, misspelt[0], name))
        nodes = self.schema.at(path)
        suggestion: str = msg("Add {field}, as {wanted}.", field=field_name(path), wanted=describe(nodes))
        if description := first_of(nodes, "description"):
            suggestion += f" ({shorten(description, 160)})"
        return Violation(path, msg("is required"), suggestion)

    def _unknown(self, parent: Path, name: str) -> Violation:
        path, known = (*parent, name), properties_of(self.schema.at(parent))
        given = self._shown_at(parent)
        if close := nearest(name, [each for each in known if not isinstance(given, dict) or each not in given]):
            # A similar name may mean something else, as bcc and cc do.
            otherwise = msg("If that is not what you meant, leave it out.")
            renaming = self._rename(parent, name, close[0])
            return Violation(path, msg("is not a known field"), joined((renaming, otherwise)))
        suggestion: str = msg("Leave out {field}.", field=field_name(path))
        if known:
            suggestion += " " + msg("The fields are: {fields}.", fields=_listed(known))
        return Violation(path, msg("is not a known field"), suggestion)

    def _rename(self, parent: Path, given: str, meant: str) -> str:
        return msg("Rename {given} to {meant}.", given=field_name((*parent, given)), meant=meant)

    def _explain_alternatives(self, error: Any, path: Path, branches: list[list[Any]]) -> Iterator[Violation]:
        plausible = plausible_branches(error)
        if len(plausible) == 1:
            for inner in plausible[0]:
                yield from self._explain(inner, self._path(inner))
            return
        options = [
            joined(found.suggestion for inner in errors[:3] for found in self._explain(inner, self._path(inner)))
            for errors in (plausible or branches)[:8]
        ]
        suggestion = shorten(joined(dict.fromkeys(options), msg(" Or: ")), 1000)
        yield Violation(path, msg("matches none of the allowed forms"), suggestion)


def step_into(value: Any, step: str | int) -> Any:
    """Returns one property or item of a value. A masked object is a string, so each of its parts is the mask too."""
    try:
        return value[step] if isinstance(value, dict | list) else value  # type: ignore[index]
    except (LookupError, TypeError):
        return "…"
