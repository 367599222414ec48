"""Decides which users a share includes. Every process gets the same answer, and raising a share only adds users."""

import hashlib

BUCKETS = 10_000


def bucket_name(agent: str, user_id: str, context_id: str) -> str:
    """Returns the name from which a call's bucket is worked out: the user, or else the agent and its context."""
    return user_id or (f"{agent}:{context_id}" if context_id else agent)


def bucket(name: str, version: str, user: str) -> int:
    digest = hashlib.sha256(f"{name}:{version}:{user}".encode()).digest()
    return int.from_bytes(digest[:8], "big") % BUCKETS


def is_covered(name: str, version: str, user: str, ratio: float) -> bool:
    # The product is rounded, because 0.07 x 10,000 is a little over 700 in floating point.
    return ratio >= 1 or bucket(name, version, user) < round(ratio * BUCKETS, 6)
