"""Decides whether an import's item is new, changed, unchanged or skipped."""

from policies.models import Actor
from skills_app.formats.jsontext import is_same_json, to_json
from skills_app.imports.drafts import SkipError
from skills_app.imports.earlier import with_earlier_options
from skills_app.imports.items import notes_on_unchanged, predecessor, standing_version
from skills_app.imports.options import ImportOptions
from skills_app.messages import msg
from skills_app.models import ImportItem, ItemState, Skill


def existing_skills(items: list[ImportItem]) -> dict[str, Skill]:
    return Skill.objects.in_bulk([item.name for item in items], field_name="name")


def skip(item: ImportItem, reason: str) -> None:
    item.state, item.reason, item.generated = ItemState.SKIPPED, reason, ""


def classify(
    actor: Actor, item: ImportItem, skill: Skill | None, options: ImportOptions | None = None
) -> ImportItem | None:
    """Sets the item's state, given the skill that has its name. Returns the earlier import of the item, if any."""
    try:
        earlier = predecessor(actor, item, skill) if skill else None
    except SkipError as error:
        skip(item, str(error))
        return None
    if earlier and options:
        item.generated = to_json(with_earlier_options(item.document, earlier.document, options))
    if earlier and earlier.version and is_same_json(earlier.document, item.document):
        item.state, item.generated, item.version = ItemState.UNCHANGED, "", standing_version(earlier)
        item.notes = notes_on_unchanged(item.version)
    else:
        item.state = ItemState.CHANGED if earlier else ItemState.NEW
        if earlier and (old := earlier.endpoint) != item.endpoint:
            note = msg("It was at {old}. If this is another API, import it with another prefix.", old=old)
            item.notes = list(dict.fromkeys([*item.notes, note]))
    return earlier
