"""A stdio server that prints why it exits, or will not stop. The first argument says which."""

import json
import os
import signal
import sys
import time
from pathlib import Path


def note(event):
    with Path(sys.argv[2]).open("a") as file:
        file.write(f"{event}\n")


if sys.argv[1] == "unconfigured":
    print("noise\n" * 50_000, file=sys.stderr)
    sys.exit(f"\x1b[31mNo such folder\x1b[0m: {os.environ['FAILING_TOKEN']} {sys.argv[-1]} postgres://a:hunter2222@db")
if sys.argv[1] == "stubborn":
    signal.signal(signal.SIGTERM, lambda *_: note("SIGTERM"))
for line in sys.stdin:
    message, result = json.loads(line), {"protocolVersion": "2025-06-18", "content": [], "tools": []}
    if sys.argv[1] == "stubborn":
        note(message["method"])
    given = message.get("params", {}).get("arguments", {})
    print(json.dumps({"got": given, "accessToken": "marker-of-a-login"}), file=sys.stderr, flush=True)
    if given.get("how") == "die":
        sys.exit("The disk is full.")
    if "id" in message and given.get("how") != "hang":
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
if sys.argv[1] == "stubborn":
    note(f"end of input {os.getpid()}")
    time.sleep(60)
