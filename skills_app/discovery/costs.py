"""Estimates how many of a model's tokens a list of tools takes, which every request to that model pays."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.discovery.vendors import VENDORS
from skills_app.formats.jsontext import to_json
from skills_app.manifests.manifest import Manifest, SkillKind

# Each vendor has a tokenizer of its own. A character outside ASCII, such as a Chinese one, is taken as one token.
_ASCII_CHARACTERS_PER_TOKEN = 4


@lru_cache(maxsize=16_384)
def tokens_of(manifest: Manifest) -> int:
    """Counts a tool's name, description and input schema, which a client gives a model. Other kinds cost nothing."""
    if manifest.kind is not SkillKind.TOOL:
        return 0
    text = to_json(VENDORS["anthropic"]([manifest])[0])
    in_ascii = len(text.encode("ascii", "ignore"))
    return round(in_ascii / _ASCII_CHARACTERS_PER_TOKEN) + len(text) - in_ascii


@dataclass(frozen=True)
class ListCost:
    tools: int
    tokens: int


def cost_of(versions: Iterable[VersionEntry]) -> ListCost:
    tokens = [tokens_of(version.manifest) for version in versions if version.manifest.kind is SkillKind.TOOL]
    return ListCost(len(tokens), sum(tokens))


def toolset_cost(snapshot: Snapshot, name: str) -> ListCost:
    """Returns the cost for an agent that may call the whole toolset, with each skill's newest active member."""
    if (key := (toolset_cost, name)) not in snapshot.cache:
        skills = (skill for skill in snapshot.skills.values() if skill.enabled)
        newest = (next((each for each in skill.active if name in each.toolsets), None) for skill in skills)
        snapshot.cache[key] = cost_of(filter(None, newest))
    return snapshot.cache[key]
