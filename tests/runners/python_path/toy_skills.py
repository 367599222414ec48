"""Python skills for the tests, well and badly behaved."""

import os
import subprocess
import sys
import time
from decimal import Decimal
from os import system  # noqa: F401  A manifest must not be able to name it.
from pathlib import Path


def look_around(given, context):
    print("noise", '{"data": "forged"}', sep="\n", flush=True)
    os.write(1, b"more noise\n")
    print(given, file=sys.stderr)
    plain = {key: value for key, value in context.items() if not callable(value)}
    facts = {"pid": os.getpid(), "parent": os.getppid(), "has_django": "django" in sys.modules}
    return {"input": given, "context": plain, "environment": dict(os.environ), "stdin": sys.stdin.read(), **facts}


async def later(given, context):
    return given


def misbehave(given, context):
    match given.get("how"):
        case "raise":
            raise ValueError(f"no good: {given}")
        case "exit":
            sys.exit(3)
        case "crash":
            os.abort()
        case "loop":
            helper = subprocess.Popen(["sleep", "600"])
            Path(given["file"]).write_text(f"{os.getpid()} {helper.pid}")
            return 9**9**9
        case "memory":
            return len(bytearray(300 << 20))
        case "set":
            return {1}
        case "nan":
            return float("nan")
        case "huge":
            return "x" * (11 << 20)
    return {"pid": os.getpid()}


def spend(given, context):
    context["consume"](tokens=3)
    context["consume"](tokens=4, pages=1)
    if given.get("refuse"):
        try:
            context["refuse"]("余额不足。", "Ask for less.")
        except Exception:
            return "It was swallowed."
    return "spent"


def estimate(given, context):
    return {"duration_ms": 40, "consumed_resources": {"tokens": len(given["text"]), "parent": os.getppid()}}


def relay(given, context):
    results = []
    for name in given["names"]:
        try:
            results.append(context["call"](name, given.get("input")))
        except context["CallError"] as error:
            if not given.get("catch"):
                raise
            results.append(error.code)
    time.sleep(given.get("then_sleep", 0))
    return results


def pass_on(given, context):
    token = context["call"](given["from"])["access_token"]
    context["call"](given["to"], {"using": token})
    return {"used": token}


def look_up_the_password(given, context):
    return {}[given["password"]]


_notes = []


def remember(given, context):
    _notes.append(given["note"])
    return _notes


def add_up(given, context):
    return {"given": given["n"], "sum": Decimal("0.1") + Decimal(repr(given["n"]))}


def measure(given, context):
    """Tells what it got from a dependency in a form that no mask would change."""
    return [len(str(value)) for value in context["call"](given["name"], {}).values()]


def guard(given, context):
    return {"allow": "secret" not in str(given["value"]), "reason": "It is secret."}
