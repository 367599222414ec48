"""Chooses the name of each imported skill. A name never depends on the order of the operations or tools."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection

from skills_app.imports.drafts import Draft, snake_case
from skills_app.manifests.manifest import SkillKind
from skills_app.messages import msg

# Clients put a prefix of their own before a tool's name, and drop the tool if the whole is over 64 characters.
MAX_NAME_LENGTH = 48
_HASH_LENGTH = 8
_DOUBLED_WORD = re.compile(r"(?<![a-z0-9])([a-z][a-z0-9]*)(?:[_-]\1(?![a-z0-9]))+")


def name_drafts(drafts: list[Draft], prefix: str, taken: Collection[str] = ()) -> None:
    """Names each draft that has no name yet. `taken` holds the names that earlier imports of this source gave."""
    head = prefix if prefix.endswith(("_", "-")) or not prefix else f"{prefix}_"
    taken = set(taken)
    # Tools come first, so they have the same names whichever other kinds are imported.
    for kind in SkillKind:
        _name_each(of_kind := [draft for draft in drafts if draft.kind is kind], kind, head, taken)
        taken.update(draft.name for draft in of_kind)


def _name_each(drafts: list[Draft], kind: SkillKind, head: str, taken: set[str]) -> None:
    unnamed, sources = [draft for draft in drafts if not draft.name], Counter(draft.source for draft in drafts)
    wanted = Counter(
        name for d in drafts for name in {_name(head, d.stem, kind), _name(head, _without_generated_words(d), kind)}
    )
    for draft in unnamed:
        short = _name(head, stem := _without_generated_words(draft), kind)
        draft.stem = stem if wanted[short] == 1 and short not in taken else draft.stem
        draft.name = _name(head, draft.stem, kind)
        if kind is not SkillKind.TOOL and draft.name in taken:
            draft.name += f"_{kind}"
    uses = Counter(draft.name for draft in unnamed)
    # Among drafts that want one name, the one whose source is spelled exactly so keeps it.
    exact = {head + draft.source for draft in unnamed if draft.name == head + draft.source}
    for draft in unnamed:
        is_unique = sources[draft.source] == 1
        is_exact = is_unique and draft.name == (head + draft.source if draft.name in exact else draft.source)
        is_ambiguous = not is_exact and (uses[draft.name] > 1 or not draft.stem.isascii())
        if len(draft.name) > MAX_NAME_LENGTH or is_ambiguous or draft.name in taken:
            identity = draft.source if is_unique else draft.key
            draft.name = _with_hash(draft.name, head, identity if kind is SkillKind.TOOL else f"{kind} {identity}")
            note = msg("Its name ends in a hash, to be distinct and at most {most} characters.", most=MAX_NAME_LENGTH)
            draft.notes.append(note)


def _with_hash(name: str, head: str, identity: str) -> str:
    room = MAX_NAME_LENGTH - _HASH_LENGTH - 1
    # Two long prefixes may differ only in the part that is cut off.
    digest = hashlib.sha256((head + identity if len(head) > room else identity).encode()).hexdigest()
    return f"{name[:room].rstrip('_-')}_{digest[:_HASH_LENGTH]}"


def _name(head: str, stem: str, kind: SkillKind) -> str:
    """Joins the prefix and the stem, without the words that the stem repeats from the prefix or from itself."""
    rest = _DOUBLED_WORD.sub(r"\1", snake_case(stem)) or kind.value
    words = re.findall("[a-z0-9]+", head)
    for start in range(len(words)):
        if repeated := re.match("[_-]".join(words[start:]) + "([_-]+|$)", rest):
            rest = rest[repeated.end() :]
            break
    name = (head + rest).rstrip("_-")
    return name if name[0].isalpha() else f"op_{name}"


def _without_generated_words(draft: Draft) -> str:
    """Returns the stem without what a web framework adds to the name of a function to make an operationId."""
    method, _, path = draft.key.partition(" ")
    if not path or draft.source == draft.key:
        return draft.stem
    # FastAPI: list_tickets_tickets_get. Its ending is no part of a pattern, which would be compiled for every path.
    function = draft.source.removesuffix(re.sub(r"\W", "_", path) + f"_{method.lower()}")
    patterns = (
        rf"(\w+)Using{re.escape(method)}(?:_\d+)?",  # Springfox: findAllUsingGET_1
        r"(\w+)Controller([_.]\w+)",  # NestJS and LoopBack: UsersController_findAll
    )
    match = re.fullmatch(r"(\w+)", function) if function != draft.source else None
    match = match or next(filter(None, (re.fullmatch(pattern, draft.source) for pattern in patterns)), None)
    return stem if match and (stem := "".join(match.groups())).isascii() and snake_case(stem) else draft.stem
