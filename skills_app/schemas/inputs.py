"""An input's schema. Where it lists an object's properties it takes no others, unless it says so itself."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from skills_app.formats.jsontext import Path
from skills_app.schemas.schema import CLOSERS, Node, Schema, properties_of, required_of, subschemas, types_of


@dataclass
class _ObjectRules:
    """What the schema says of one place in the input. It is kept, so that a call only compares sets of names."""

    nodes: list[Node]
    names: frozenset[str]
    # False when it takes other fields, or the validator itself refuses them.
    lists_all: bool
    below: dict[str | int, "_ObjectRules"] = field(default_factory=dict)


class InputSchema(Schema):
    def __init__(self, root: Node, *, is_open: bool = False) -> None:
        """`is_open` lets the input itself have any field."""
        super().__init__(root)
        self._is_open = is_open
        self._parts: dict[tuple[int, ...], _ObjectRules] = {}

    def is_closed(self, path: Path) -> bool:
        return super().is_closed(path) or self.lists_all_fields(path)

    def lists_all_fields(self, path: Path) -> bool:
        """Whether it is closed there though it does not say so."""
        return self._part(self.at(path)).lists_all

    def unlisted_fields(self, value: Any) -> Iterator[Path]:
        return self._unlisted(value, self._top, ()) if isinstance(value, dict | list) else iter(())

    @cached_property
    def _top(self) -> _ObjectRules:
        return self._part(self.at())

    @cached_property
    def _leading_items(self) -> int:
        """From this index on, every item of any list has the same schema."""
        lists = (node.get(key) for _, node in subschemas(self.root) for key in ("prefixItems", "items"))
        return max((len(each) for each in lists if isinstance(each, list)), default=0)

    def _unlisted(self, value: Any, part: _ObjectRules, path: Path) -> Iterator[Path]:
        if isinstance(value, dict) and (part.names or part.lists_all) and not part.names.issuperset(value):
            # Many servers ignore letter case, so even an open object must not have To beside the to that a rule read.
            folded = set(map(str.casefold, part.names))
            patterns = [pattern for node in part.nodes for pattern in node.get("patternProperties", ())]
            for name in value:
                is_suspect = name not in part.names and (part.lists_all or name.casefold() in folded)
                if is_suspect and not any(self._matches(pattern, name) for pattern in patterns):
                    yield (*path, name)
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict | list) and (inner := self._below(part, step)).nodes:
                yield from self._unlisted(item, inner, (*path, step))

    def _below(self, part: _ObjectRules, step: str | int) -> _ObjectRules:
        step = min(step, self._leading_items) if isinstance(step, int) else step
        if (found := part.below.get(step)) is None:
            found = self._part(self.below(part.nodes, step))
            # Callers choose the other names, and could fill the memory with them.
            if isinstance(step, int) or step in properties_of(part.nodes):
                part.below[step] = found
        return found

    def _part(self, nodes: list[Node]) -> _ObjectRules:
        if (key := tuple(map(id, nodes))) not in self._parts:
            self._parts[key] = _ObjectRules(nodes, self._listed_names(nodes), self._lists_all(nodes))
        return self._parts[key]

    def _lists_all(self, nodes: list[Node]) -> bool:
        is_top = bool(nodes) and nodes[0] is self.root
        # `properties: {}` is how a tool says that it has no input, and how some spell a field that takes any object.
        lists_fields = properties_of(nodes) or (is_top and any("properties" in node for node in nodes))
        takes_others = any(node.get(keyword, False) is not False for node in nodes for keyword in CLOSERS)
        is_judged = bool(nodes) and any(nodes[0].get(keyword) is False for keyword in CLOSERS)
        return bool(lists_fields) and not (
            takes_others or is_judged or (is_top and self._is_open) or self._may_be_any(nodes)
        )

    def _listed_names(self, nodes: list[Node]) -> frozenset[str]:
        named = [*nodes, *(each for node in nodes for each in self.expand(node.get("if")))]
        needs = (
            pair
            for node in nodes
            for key in ("dependentRequired", "dependencies")
            for pair in node.get(key, {}).items()
        )
        needed = (name for given, others in needs if isinstance(others, list) for name in (given, *others))
        return frozenset((*properties_of(named), *required_of(named), *needed))

    def _may_be_any(self, nodes: list[Node]) -> bool:
        """Whether one of its alternatives is an object with no listed fields."""
        branches = (self.expand(each) for node in nodes for key in ("anyOf", "oneOf") for each in node.get(key, ()))
        return any("object" in types_of(each) and not (properties_of(each) or required_of(each)) for each in branches)
