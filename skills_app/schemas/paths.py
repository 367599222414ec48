"""Checks a template's path, such as `$.order.id`, against the schema of the value that it reads."""

from collections.abc import Sequence
from dataclasses import dataclass

from skills_app.messages import either, msg, nearest, phrase
from skills_app.schemas.schema import Node, Schema, properties_of, required_of, types_of


@dataclass(frozen=True)
class PathProblem:
    # True if the schema rules the path out, and False if the schema only does not mention the path.
    certain: bool
    cause: str
    fix: str


def schemas_at(schema: Schema, path: Sequence[str]) -> list[Node]:
    """Returns the schemas that always apply to the value at `path`."""
    nodes = schema.at(certain=True)
    for name in path:
        nodes = schema.below(nodes, _as_step(name, nodes), certain=True)
    return nodes


def _as_step(name: str, nodes: list[Node]) -> str | int:
    return int(name) if name.isdecimal() and len(name) < 10 and "array" in types_of(nodes) else name


def find_path_problem(schema: Schema | None, path: Sequence[str]) -> PathProblem | None:
    if schema is None:
        return None
    nodes, steps = schema.at(), list[str | int]()
    for depth, name in enumerate(path):
        step, certain = _as_step(name, nodes), schemas_at(schema, path[:depth])
        kinds, known = types_of(certain), [*properties_of(nodes), *required_of(nodes)]
        if kinds and ("array" if isinstance(step, int) else "object") not in kinds:
            where = ".".join(path[:depth]) or msg("the whole")
            cause = msg("in which {where} is {kinds}, and so has no {name}", where=where, kinds=kinds[0], name=name)
            fix = msg("Name an item first, as in [0].{name}.", name=name) if "array" in kinds else msg("Shorten it.")
            return PathProblem(True, cause, fix)
        nodes = schema.below(nodes, step)
        if isinstance(step, str) and step not in known and not nodes:
            closed = schema.is_closed(tuple(steps))
            if not (closed or known):
                return None
            text = phrase("which cannot have {name}") if closed else phrase("which does not declare {name}")
            choices = nearest(name, known) or list(dict.fromkeys(known))[:20]
            fix = msg("Use {names}.", names=either(choices)) if known else msg("Remove it.")
            return PathProblem(closed, msg(text, name=name), fix)
        steps.append(step)
    return None
