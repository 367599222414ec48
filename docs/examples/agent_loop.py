"""An agent loop: a model chooses among the skills that Skillward offers, and Skillward runs them.

    export SKILLWARD_KEY=...      # an agent's key, such as the one that `make run` prints
    python docs/examples/agent_loop.py "How is the air in Oslo?"

With MODEL set, it asks that model at MODEL_URL, which is any server with OpenAI's Chat Completions API, using
MODEL_KEY. Without it, a stand-in calls the best match with its example's input, so the loop runs with no model at all.
"""

import json
import os
import sys
from typing import Any
from urllib.request import Request, urlopen

from skills_app.client import Agent, Client

SERVER = os.environ.get("SKILLWARD_URL", "http://127.0.0.1:8000")
MAX_TURNS = 10

Message = dict[str, Any]


def ask_model(messages: list[Message], tools: list[Any]) -> Message:
    body = {"model": os.environ["MODEL"], "messages": messages, **({"tools": tools} if tools else {})}
    headers = {"Authorization": f"Bearer {os.environ.get('MODEL_KEY', '')}", "Content-Type": "application/json"}
    url = os.environ.get("MODEL_URL", "https://api.openai.com/v1") + "/chat/completions"
    with urlopen(Request(url, json.dumps(body).encode(), headers), timeout=120) as response:
        return dict(json.load(response)["choices"][0]["message"])


def ask_stand_in(messages: list[Message], tools: list[Any]) -> Message:
    if messages[-1]["role"] == "tool" or not tools:
        return {"role": "assistant", "content": messages[-1]["content"] if tools else "No skill matches."}
    name = tools[0]["function"]["name"]
    examples = Client(SERVER, os.environ["SKILLWARD_KEY"]).send("GET", f"/skills/{name}").body["examples"]
    function = {"name": name, "arguments": json.dumps(examples[0]["input"] if examples else {})}
    return {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]}


def main(question: str) -> None:
    agent = Agent(SERVER, os.environ["SKILLWARD_KEY"])
    tools = agent.tools("openai", query=question, limit=10)
    ask = ask_model if os.environ.get("MODEL") else ask_stand_in
    messages: list[Message] = [{"role": "user", "content": question}]
    for turn in range(MAX_TURNS):
        messages.append(answer := ask(messages, tools))
        if not answer.get("tool_calls"):
            print(answer["content"])
            return
        for call in answer["tool_calls"]:
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            reply = agent.call(name, arguments, tool_call_id=f"{turn}/{call['id']}")
            print(f"{name} {arguments} -> {reply.code or reply.body['status_code']}", file=sys.stderr)
            # A failure goes back too: its suggestion is how the model corrects itself.
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": reply.text})
    sys.exit(f"The model gave no answer in {MAX_TURNS} turns.")


if __name__ == "__main__":
    if len(sys.argv) < 2 or "SKILLWARD_KEY" not in os.environ:
        sys.exit(__doc__)
    main(" ".join(sys.argv[1:]))
