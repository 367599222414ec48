"""Real tools, calls and questions."""

import json

import jsonschema
import pytest

from tests.harness.bfcl import FOLDER, as_json_schema, published_questions, rows, search_scores
from tests.harness.clients import expect, manifest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not FOLDER.exists(), reason="Set TEST_DATA to a folder with BFCL's live_simple under bfcl/."),
]


def first_accepted(answer):
    """An answer lists each field's accepted values, where "" means that it may be left out."""
    if isinstance(answer, list):
        return [first_accepted(item) for item in answer]
    if not isinstance(answer, dict):
        return answer
    options = {name: accepted if isinstance(accepted, list) else [accepted] for name, accepted in answer.items()}
    return {name: first_accepted(accepted[0]) for name, accepted in options.items() if accepted and accepted[0] != ""}


def test_real_tools_register_and_their_calls_are_judged_as_their_schemas_say(server):
    answers = {row["id"]: row["ground_truth"][0] for row in rows("possible_answer/BFCL_v4_live_simple.json")}
    skills, refused = {}, []
    for row in rows("BFCL_v4_live_simple.json"):
        (tool,) = row["function"]
        schema = as_json_schema(tool["parameters"])
        # A name recurs with different schemas, each of which becomes a version.
        name, versions = skills.setdefault(tool["name"], (f"bfcl_{len(skills)}", {}))
        version = versions.setdefault(json.dumps(tool), f"1.{len(versions)}.0")
        document = manifest(name, version=version, title=tool["name"], description=tool["description"])
        server.author.do("POST", "/skills", document | {"input_schema": schema})

        given = first_accepted(answers[row["id"]][tool["name"]])
        response = server.author.call(f"{name}/{version}", given)
        if jsonschema.Draft202012Validator(schema).is_valid(given):
            expect(response, 200)
        else:
            refused.append(expect(response, 400, "VALIDATION_FAILED"))
    assert (len(skills), len(answers), len(refused)) == (85, 258, 3)


def test_search_finds_the_right_tool_more_often_than_plain_bm25(server):
    agent = server.account("agent")
    assert search_scores(agent, published_questions(server, agent))[1] > 0.88
