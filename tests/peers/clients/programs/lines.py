"""How a Python program talks to the test that started it."""

import json
import sys
import traceback


def exchange(value):
    print(json.dumps(value), flush=True)
    return json.loads(sys.stdin.readline())


def serve(handle):
    """Answers each of the test's requests with `handle(**request)`."""
    request = json.loads(sys.stdin.readline())
    while True:
        try:
            answer = handle(**request) or {}
        except Exception:
            answer = {"crash": traceback.format_exc()}
        request = exchange(answer)


def ask_model(tools, text):
    """The test plays the model. It sees each tool's schema and the last result, and gives a call, or None to stop."""
    return exchange({"tools": tools, "text": text})
