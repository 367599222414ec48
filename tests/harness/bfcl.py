"""Reads tools and questions of the Berkeley Function Calling Leaderboard (Apache-2.0) from the test data folder."""

import json

from skills_app.imports.drafts import snake_case
from tests.harness.clients import manifest
from tests.harness.tooling import DATA

FOLDER = DATA / "bfcl"
QUESTIONS = "BFCL_v4_live_simple.json"
TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def rows(path):
    return [json.loads(line) for line in (FOLDER / path).read_text(encoding="utf-8").splitlines()]


def as_json_schema(node):
    schema = {key: value for key, value in node.items() if (key, value) != ("type", "any")}
    if "type" in schema:
        schema["type"] = TYPES.get(schema["type"], schema["type"])
    if "properties" in schema:
        schema["properties"] = {name: as_json_schema(child) for name, child in schema["properties"].items()}
    return schema | ({"items": as_json_schema(schema["items"])} if "items" in schema else {})


def published_questions(server, agent):
    """Publishes each distinct tool to the agent. Returns each question with a set that holds its skill's name."""
    names, questions = {}, []
    for row in rows(QUESTIONS):
        (tool,) = row["function"]
        if tool["name"] not in names:
            name = names[tool["name"]] = f"t{len(names)}_{snake_case(tool['name'])}"[:64]
            schema = as_json_schema(tool["parameters"])
            server.admin.do("POST", "/skills", manifest(name, description=tool["description"], input_schema=schema))
            server.force(name)
        sentence = " ".join(turn["content"] for turn in row["question"][0] if turn["role"] == "user")
        questions.append((sentence, {names[tool["name"]]}))
    server.admin.do("POST", "/grants", {"account": agent.name, "skills": list(names.values())})
    return questions


def search_scores(agent, questions):
    """Returns how often search ranks a right skill first, and in the top five."""
    first = in_five = 0
    for sentence, names in questions:
        found = agent.request("GET", "/skills", params={"q": sentence, "limit": 5}).json()["skills"]
        right = [skill["name"] in names for skill in found]
        first, in_five = first + any(right[:1]), in_five + any(right)
    return first / len(questions), in_five / len(questions)
