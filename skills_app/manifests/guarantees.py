"""Evaluates a contract's guarantees, with the evaluator that rules use."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from policies.expressions import ExpressionError, bind, compiled
from skills_app.formats.cel_values import input_facts, lenient_facts, output_facts
from skills_app.formats.jsontext import checked_to_json
from skills_app.manifests.manifest import Guarantee
from skills_app.messages import as_sentence, joined, msg

_MAY_BE_OVER_64_BITS = re.compile(rb"[0-9]{19}")


class Breach(NamedTuple):
    guarantee: Guarantee
    # Why the guarantee could not be evaluated, or "" if it was false. It quotes no value.
    cause: str = ""

    def describe(self) -> str:
        name, message = self.guarantee.name, self.guarantee.message
        if self.cause:
            return msg("The guarantee {name} cannot be evaluated, because {cause}.", name=name, cause=self.cause)
        return joined((msg("The guarantee {name} does not hold.", name=name), message and as_sentence(message)))


def find_breaches(guarantees: Sequence[Guarantee], given: Any, data: Any) -> list[Breach]:
    """`given` has its defaults. A guarantee that cannot be evaluated counts as broken."""
    facts = {"input": input_facts(given), "output": output_facts(data)}
    # A long id in a field that no guarantee reads must not fail the call.
    bound = bind(lenient_facts(facts) if _MAY_BE_OVER_64_BITS.search(checked_to_json(facts)) else facts)
    breaches = []
    for guarantee in guarantees:
        try:
            if not compiled(guarantee.holds).holds(bound):
                breaches.append(Breach(guarantee))
        except ExpressionError as error:
            breaches.append(Breach(guarantee, str(error)))
    return breaches
