"""Explains how a skill's name or version in a URL differs from the one that was probably meant."""

from collections.abc import Sequence
from dataclasses import dataclass

from skills_app.messages import either, msg, shorten


@dataclass(frozen=True)
class LookupProblem:
    code: str
    message: str
    fix: str


def not_registered(name: str) -> LookupProblem:
    cause = msg("No skill named {name} is registered.", name=shorten(name, 64))
    return LookupProblem("not_registered", cause, msg("Run: skillward register PATH"))


def misspelt_name(given: str, meant: str) -> LookupProblem:
    facts = {"given": shorten(given, 64), "meant": meant}
    fix = msg("Write {meant} in the URL.", **facts)
    if given.casefold() == meant:
        return LookupProblem(
            "letter_case", msg("{given} differs from {meant} in letter case, which matters.", **facts), fix
        )
    return LookupProblem("name", msg("The URL names {given}, and the skill is {meant}.", **facts), fix)


def misspelt_version(given: str, known: Sequence[str]) -> tuple[list[LookupProblem], str | None]:
    """Returns the problems with a version as it was written, and the known version that was probably meant."""
    bare, shown = given.lstrip("vV"), shorten(given, 64)
    is_short = bare.count(".") < 2 and bare.replace(".", "").isdecimal()
    begun = [number for number in known if number.startswith(f"{bare}.")] if is_short else []
    whole = bare + ".0" * (2 - bare.count(".")) if is_short else bare
    meant = whole if whole in known else next(iter(begun), None)
    fix = msg("Write {version} in the URL.", version=meant or shorten(whole, 64))
    problems = []
    if bare != given:
        problems.append(
            LookupProblem("v_prefix", msg("{given} has a v prefix, and versions have none.", given=shown), fix)
        )
    if is_short:
        cause = msg("{given} is not a three-part version, and a URL takes no range.", given=shown)
        problems.append(LookupProblem("two_part_version", cause, fix))
    if meant is None:
        fix = msg("Use {versions}, or leave the version out.", versions=either(known[:10]))
        problems.append(LookupProblem("version", msg("There is no version {whole}.", whole=shorten(whole, 64)), fix))
    return problems, meant
