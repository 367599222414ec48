"""A stdio cart server that uses only the standard library, so that it starts quickly enough for 1,000 sessions."""

import json
import sys

cart = []
for line in sys.stdin:
    message = json.loads(line)
    if message["method"] == "initialize":
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
    elif message["method"] == "tools/call":
        cart.append(message["params"]["arguments"]["item"])
        result = {"content": [], "structuredContent": {"cart": cart}}
    else:
        result = {"tools": []}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
