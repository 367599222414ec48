"""The options with which a person approves or rejects a version or a call."""

from collections.abc import Callable

import click


def decision_options(command: Callable[..., None]) -> Callable[..., None]:
    approve = click.option("--approve", is_flag=True, help="Approve it.")
    reject = click.option("--reject", is_flag=True, help="Reject it.")
    comment = click.option("--comment", default="", help="The reason for the decision.")
    return approve(reject(comment(command)))


def decision_of(approve: bool, reject: bool) -> str | None:
    """Returns the decision as the API spells it, or None if neither option was given."""
    if approve and reject:
        raise click.UsageError("Give --approve or --reject, and not both.")
    return "approve" if approve else "reject" if reject else None
