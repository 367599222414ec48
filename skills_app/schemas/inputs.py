"""Input schemas. Unlike in plain JSON Schema, an object that lists its properties refuses any others by default."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

from skills_app.formats.jsontext import Path
from skills_app.schemas.schema import CLOSING_KEYWORDS, Node, Schema, properties_of, required_of, types_of

# A longer list is checked a field at a time, unless its objects have more names than `_MAX_NAMES` between them.
_MIN_ITEMS, _MAX_NAMES = 16, 200
_PART_KEYWORDS = ("properties", "patternProperties", "items", "prefixItems", "unevaluatedItems", *CLOSING_KEYWORDS)


@dataclass
class _ObjectRules:
    """What the schema says about one object in the input. It is cached, so that a call only compares sets of names."""

    nodes: list[Node]
    names: frozenset[str]
    # Whether this module refuses unlisted fields. It is False if they are allowed, or the validator refuses them.
    lists_all: bool
    below: dict[str | int, "_ObjectRules"] = field(default_factory=dict)

    @cached_property
    def checks_names(self) -> bool:
        return bool(self.names) or self.lists_all

    @cached_property
    def describes_parts(self) -> bool:
        return self.checks_names or any(keyword in node for node in self.nodes for keyword in _PART_KEYWORDS)


class InputSchema(Schema):
    def __init__(self, root: Node, *, is_open: bool = False) -> None:
        """With `is_open`, the top level of the input may have unlisted fields."""
        super().__init__(root)
        self._is_open = is_open
        self._rules_cache: dict[tuple[int, ...], _ObjectRules] = {}

    def is_closed(self, path: Path) -> bool:
        return super().is_closed(path) or self.lists_all_fields(path)

    def lists_all_fields(self, path: Path) -> bool:
        """Returns whether the object at `path` refuses unlisted fields by default, rather than by a keyword."""
        return self._rules_for(self.at(path)).lists_all

    def unlisted_fields(self, value: Any) -> Iterator[Path]:
        return self._unlisted(value, self._top_rules, ()) if isinstance(value, dict | list) else iter(())

    @cached_property
    def _top_rules(self) -> _ObjectRules:
        return self._rules_for(self.at())

    def _unlisted(self, value: Any, rules: _ObjectRules, path: Path) -> Iterator[Path]:
        if isinstance(value, dict):
            if rules.checks_names and not rules.names.issuperset(value):
                yield from ((*path, name) for name in self._refused(value, rules))
        elif len(value) > _MIN_ITEMS and not self._may_have_unlisted([value], rules):
            return
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, (dict, list)) and (inner := self._child_rules(rules, step)).nodes:
                yield from self._unlisted(item, inner, (*path, step))

    def _refused(self, names: Iterable[str], rules: _ObjectRules) -> Iterator[str]:
        # Many servers ignore case, so even an open object refuses "To" if it lists "to", which a rule may check.
        folded = set(map(str.casefold, rules.names))
        patterns = [pattern for node in rules.nodes for pattern in node.get("patternProperties", ())]
        for name in names:
            is_suspect = name not in rules.names and (rules.lists_all or name.casefold() in folded)
            if is_suspect and not any(self._matches(pattern, name) for pattern in patterns):
                yield name

    def _may_have_unlisted(self, values: list[Any], rules: _ObjectRules) -> bool:
        """Checks at once many values that have the same schema, which is far quicker than checking each."""
        objects = [each for each in values if isinstance(each, dict)]
        names = set[str]().union(*objects)
        if len(names) > _MAX_NAMES or self.leading_items:
            return True
        if rules.checks_names and any(True for _ in self._refused(names - rules.names, rules)):
            return True
        for name in names:
            inner = self._child_rules(rules, name)
            if inner.describes_parts and self._may_have_unlisted([each.get(name) for each in objects], inner):
                return True
        if len(objects) == len(values) or not (inner := self._child_rules(rules, 0)).describes_parts:
            return False
        items = list(chain.from_iterable(each for each in values if isinstance(each, list)))
        return bool(items) and self._may_have_unlisted(items, inner)

    def _child_rules(self, rules: _ObjectRules, step: str | int) -> _ObjectRules:
        step = min(step, self.leading_items) if isinstance(step, int) else step
        if (found := rules.below.get(step)) is None:
            found = self._rules_for(self.below(rules.nodes, step))
            # Only listed names are cached. Callers choose the other names, and could fill the memory with them.
            if isinstance(step, int) or step in properties_of(rules.nodes):
                rules.below[step] = found
        return found

    def _rules_for(self, nodes: list[Node]) -> _ObjectRules:
        if (key := tuple(map(id, nodes))) not in self._rules_cache:
            self._rules_cache[key] = _ObjectRules(nodes, self.names_in(nodes), self._lists_all(nodes))
        return self._rules_cache[key]

    def _lists_all(self, nodes: list[Node]) -> bool:
        is_top = bool(nodes) and nodes[0] is self.root
        # `properties: {}` means "no input" at the top level, but below it some authors use it for "any object".
        lists_fields = properties_of(nodes) or (is_top and any("properties" in node for node in nodes))
        takes_others = any(node.get(keyword, False) is not False for node in nodes for keyword in CLOSING_KEYWORDS)
        validator_refuses = bool(nodes) and any(nodes[0].get(keyword) is False for keyword in CLOSING_KEYWORDS)
        is_open = takes_others or (is_top and self._is_open)
        return bool(lists_fields) and not (is_open or validator_refuses or self._allows_any_object(nodes))

    def names_in(self, nodes: list[Node]) -> frozenset[str]:
        """Returns the names of the fields that the schemas of an object mention."""
        named = [*nodes, *(each for node in nodes for each in self.expand(node.get("if")))]
        dependencies = (node.get(key, {}) for node in nodes for key in ("dependentRequired", "dependencies"))
        needs = (pair for each in dependencies for pair in each.items())
        needed = (name for given, others in needs if isinstance(others, list) for name in (given, *others))
        return frozenset((*properties_of(named), *required_of(named), *needed))

    def _allows_any_object(self, nodes: list[Node]) -> bool:
        """Returns whether an `anyOf` or `oneOf` alternative is an object with no listed fields."""
        branches = (self.expand(each) for node in nodes for key in ("anyOf", "oneOf") for each in node.get(key, ()))
        return any("object" in types_of(each) and not (properties_of(each) or required_of(each)) for each in branches)
