"""Which users a ratio covers. The same on every process, and raising a ratio only adds users."""

import hashlib

BUCKETS = 10_000


def bucket(name: str, version: str, user: str) -> int:
    digest = hashlib.sha256(f"{name}:{version}:{user}".encode()).digest()
    return int.from_bytes(digest[:8], "big") % BUCKETS


def is_covered(name: str, version: str, user: str, ratio: float) -> bool:
    # Rounded, because 0.07 x 10,000 is a little over 700 in floating point.
    return ratio >= 1 or bucket(name, version, user) < round(ratio * BUCKETS, 6)
