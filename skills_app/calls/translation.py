"""Translates an error's suggestion into the end user's language, since the agent may pass it on to them."""

import contextlib

from skills_app.calls.errors import DATABASE_UNAVAILABLE
from skills_app.calls.live import Outcome
from skills_app.calls.snapshot.cache import PROFILES, RowCache, read_profile
from skills_app.messages import language_of, translated


async def translate(rows: RowCache, user_id: str, outcome: Outcome) -> Outcome:
    if outcome["error"] and user_id:
        with contextlib.suppress(*DATABASE_UNAVAILABLE):
            return _in_language(outcome, (await rows.get(PROFILES, user_id))["language"])
    return outcome


async def in_users_language(rows: RowCache, user_id: str, text: str) -> str:
    with contextlib.suppress(*DATABASE_UNAVAILABLE):
        return translated(text, language_of((await rows.get(PROFILES, user_id))["language"])) if user_id else text
    return text


def translate_sync(user_id: str, outcome: Outcome) -> Outcome:
    return _in_language(outcome, read_profile(user_id)["language"]) if outcome["error"] and user_id else outcome


def _in_language(outcome: Outcome, tag: str) -> Outcome:
    def with_translation(part: Outcome) -> Outcome:
        return part | {"suggestion": translated(part["suggestion"], language_of(tag))} if "suggestion" in part else part

    details = [with_translation(detail) for detail in outcome["error"]["details"]]
    return with_translation(outcome) | {"error": outcome["error"] | {"details": details}}
