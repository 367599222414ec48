"""The built-in kinds of data, and how a call's record lists the kinds that were found."""

from typing import Any, NamedTuple

from skills_app.messages import msg

BUILT_IN_KINDS = {
    "email": msg("Email addresses"),
    "phone": msg("Phone numbers"),
    "payment_card": msg("Payment card numbers"),
    "iban": msg("Bank account numbers (IBAN)"),
    "cn_resident_id": msg("Chinese resident ID numbers"),
    "us_ssn": msg("US Social Security numbers"),
    "credential": msg("Keys, tokens and passwords"),
    "hidden_text": msg("Hidden text"),
}
PERSONAL_KINDS = ("email", "phone", "payment_card", "iban", "cn_resident_id", "us_ssn")


class FoundKinds(NamedTuple):
    input: frozenset[str] = frozenset()
    output: frozenset[str] = frozenset()
    # The kinds in `output` of which the caller got no value, because they were masked or withheld.
    hidden: frozenset[str] = frozenset()

    @classmethod
    def from_stored(cls, text: str | None) -> "FoundKinds":
        pairs = [word.split(":") for word in (text or "").split()]
        return cls(*(frozenset(kind for part, kind in pairs if part == name) for name in cls._fields))

    def as_stored(self) -> str:
        """Returns a text such as "input:email output:phone", by which the database can group calls."""
        return " ".join(f"{part}:{kind}" for part, kinds in self._asdict().items() for kind in sorted(kinds))

    def union(self, other: "FoundKinds") -> "FoundKinds":
        return FoundKinds(*map(frozenset.union, self, other))

    def as_lists(self) -> dict[str, list[str]]:
        return {part: sorted(kinds) for part, kinds in self._asdict().items()}

    def as_facts(self) -> dict[str, Any]:
        """Returns a rule's `found`. Each kind is a key too, so that `"email" in found` asks about both parts."""
        return dict.fromkeys(self.input | self.output, True) | {
            "input": sorted(self.input),
            "output": sorted(self.output),
        }
