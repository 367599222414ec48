"""Walks a schema beside a value, and skips the parts of the value to which a keyword cannot apply."""

from functools import cached_property, lru_cache

from skills_app.schemas.schema import Node, Schema, properties_of, subschemas


class SchemaPlace:
    """The schemas of one part of a value. What lies below it is cached, so that a long list is walked quickly."""

    def __init__(self, places: "_Places", nodes: list[Node]) -> None:
        self._places, self.nodes = places, nodes
        self.names = dict.fromkeys(properties_of(nodes))
        # What the schemas give for the keyword here.
        self.values = [node[places.keyword] for node in nodes if places.keyword in node]
        self._has_patterns = any("patternProperties" in node for node in nodes)
        self._below: dict[str | int | None, SchemaPlace] = {}

    @cached_property
    def has_keyword(self) -> bool:
        """Returns whether the keyword may apply here, or anywhere below."""
        seen, pending = set[int](), list(self.nodes)
        while pending:
            if id(node := pending.pop()) not in seen:
                seen.add(id(node))
                if self._places.keyword in node:
                    return True
                pending += (each for _, part in subschemas(node) for each in self._places.schema.expand(part))
        return False

    def below(self, step: str | int) -> "SchemaPlace":
        key: str | int | None = step
        if isinstance(step, int):
            key = min(step, self._places.schema.leading_items)
        elif step not in self.names:
            # Callers choose the other names, and could fill the memory with them.
            if self._has_patterns:
                return self._places.below(self.nodes, step)
            key = None
        if (found := self._below.get(key)) is None:
            found = self._below[key] = self._places.below(self.nodes, step)
        return found


class _Places:
    def __init__(self, schema: Schema, keyword: str, certain: bool) -> None:
        self.schema, self.keyword, self._certain = schema, keyword, certain
        self._known: dict[tuple[int, ...], SchemaPlace] = {}

    def of(self, nodes: list[Node]) -> SchemaPlace:
        if (key := tuple(map(id, nodes))) not in self._known:
            self._known[key] = SchemaPlace(self, nodes)
        return self._known[key]

    def below(self, nodes: list[Node], step: str | int) -> SchemaPlace:
        return self.of(self.schema.below(nodes, step, certain=self._certain))


@lru_cache(maxsize=8192)
def top_place(schema: Schema, keyword: str, *, certain: bool = False) -> SchemaPlace:
    """Returns the place of a whole value. `certain` leaves out the schemas that may not apply."""
    return _Places(schema, keyword, certain).of(schema.at(certain=certain))
