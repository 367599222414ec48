"""What an agent is told that it can call."""

import json
import re
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import jsonschema
import pytest

from tests.harness import unique
from tests.harness.clients import AccountClient, expect, manifest

CITY = {
    "type": "object",
    "required": ["city"],
    "properties": {"city": {"type": "string"}, "unit": {"enum": ["aqi", "pm25"]}},
}
TREE = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "allOf": [{"$ref": "#/$defs/named"}],
    "oneOf": [{"properties": {"parent": {"$ref": "#"}}, "required": ["parent"]}, {"required": ["top"]}],
    "properties": {"城市[0]": {"type": "integer"}, "top": {"$ref": "#/$defs/place"}, "any": {"type": "array"}},
    "$defs": {
        "named": {"properties": {"name": {"type": "string", "x-suggestion": "Name it."}}, "required": ["name"]},
        "place": {"type": "object", "properties": {"zip": {"type": "integer"}}},
    },
}


@pytest.fixture
def agent(server):
    return server.account("agent")


def offer(server, agent, name=None, **fields):
    server.grant(name := server.publish(name, **fields), agent)
    return name


def listing(agent, status=200, headers=None, **query):
    return expect(agent.request("GET", "/skills", params=query, headers=headers), status)


def names(agent, **query):
    return [skill["name"] for skill in listing(agent, **query)["skills"]]


def test_filters_and_pages(server, agent):
    made = sorted(offer(server, agent, tags=[tag]) for tag in ("天气", "mail", "mail"))
    assert len(names(agent, tags="天气，other")) == 1
    assert agent.request("GET", "/skills?status=staging").json()["skills"] == []
    first = listing(agent, limit=2)
    second = listing(agent, limit=2, cursor=first["next"])
    assert ([skill["name"] for skill in first["skills"] + second["skills"]], second["next"]) == (made, None)
    for query in ("as=claude", "status=live", "limit=0", "wait=121", "q=a&cursor=b", f"q={'a' * 4001}"):
        expect(agent.request("GET", f"/skills?{query}"), 400, "BAD_REQUEST")


def test_a_card_is_one_brief_line_with_nothing_of_how_it_runs(server, agent):
    fields = {f"field{n}": {"type": "number"} for n in range(30)}
    name = offer(
        server,
        agent,
        intent="find out\nhow clean " + "the air is " * 20,
        input_schema=CITY | {"properties": CITY["properties"] | fields},
        output_schema={"type": "array", "items": {"properties": fields}},
        execution={"method": "http_get", "endpoint": "https://secret.example/x", "timeout_ms": 4321},
    )
    (skill,) = listing(agent)["skills"]
    intent, inputs, result = re.fullmatch(rf"{name}: (.*) \((.*)\) -> (.*)", skill["card"]).groups()
    assert (len(intent), intent[:18]) == (80, "find out how clean")
    assert inputs.startswith("city: string, unit?: aqi|pm25, field0?: number")
    assert result == "[field0, field1, field2, field3, field4, field5, …]"
    for form in ("cards", "prompt", "openai", "gemini"):
        assert not re.search("secret.example|4321", json.dumps(listing(agent, **{"as": form})))


def test_the_prompt_shows_a_real_refusal(server, agent):
    assert "no skills" in listing(agent, **{"as": "prompt"})["prompt"]
    examples = [{"query": "奥斯陆的空气怎么样？", "input": {"city": "Oslo"}, "output": {"aqi": 21}}]
    name = offer(server, agent, input_schema=CITY, examples=examples)
    prompt = listing(agent, **{"as": "prompt"})["prompt"]
    valid, invalid, corrected = (json.loads(line)["input"] for line in re.findall(r"^Call: (.*)", prompt, re.M))
    assert valid == corrected == {"city": "Oslo"}
    refusal = expect(agent.call(name, invalid), 400, "VALIDATION_FAILED")
    parts = (listing(agent)["skills"][0]["card"], "User: 奥斯陆", '{"aqi":21}', refusal["suggestion"], "Use only these")
    assert [part for part in parts if part not in prompt] == []


@pytest.mark.parametrize(
    ("vendor", "path", "keys"),
    [
        ("openai", (0, "function"), {"name", "description", "parameters"}),
        ("openai-responses", (0,), {"type", "name", "description", "parameters", "strict"}),
        ("anthropic", (0,), {"name", "description", "input_schema"}),
        ("gemini", (0, "function_declarations", 0), {"name", "description", "parameters_json_schema"}),
    ],
)
def test_each_vendors_form_has_a_plain_root_whose_references_resolve(server, agent, vendor, path, keys):
    name = offer(server, agent, input_schema=TREE, description="Long. " * 600)
    tool = listing(agent, **{"as": vendor})["tools"]
    for step in path:
        tool = tool[step]
    assert (set(tool), tool["name"], len(tool["description"])) == (keys, name, 1024)
    schema = tool[next(key for key in keys if "parameters" in key or "schema" in key)]
    jsonschema.Draft202012Validator.check_schema(schema)
    assert (schema["type"], schema["required"], schema["properties"]["any"]["items"]) == ("object", ["name"], {})
    assert not {"oneOf", "anyOf", "allOf", "$schema"} & set(schema)
    assert all(re.fullmatch(r"[\w.-]{1,64}", key, re.A) for key in schema["properties"])
    (city,) = (key for key, part in schema["properties"].items() if part.get("description") == "(城市[0])")
    accepts = jsonschema.Draft202012Validator(schema).is_valid
    assert accepts({"name": "a", city: 1, "parent": {"name": "b", "top": {"zip": 1}}})
    wrong = ({"top": {"zip": "x"}}, {"parent": {"name": 1}}, {city: "x"})
    assert [each for each in wrong if accepts({"name": "a", **each})] == []


def test_search_takes_a_sentence_in_english_or_chinese(server, agent):
    assert names(agent, q="anything") == []
    air = offer(server, agent, title="空气质量", description="查询城市的空气污染指数。Current air pollution in a city.")
    mail = offer(server, agent, unique("send_email"), description="给联系人发送电子邮件。")
    parcel = offer(
        server, agent, description="查询快递包裹的物流状态。", input_schema={"properties": {"trackingNumber": {}}}
    )
    offer(server, server.account("agent"), description="Air pollution, for another agent.")
    best = {
        "北京今天空气怎么样？": air,
        "How polluted is Oslo?": air,
        "ＡＩＲ polution": air,
        "帮我给李雷发一封邮件": mail,
        "I'm sending Li an e-mail": mail,
        "我的快递到哪了": parcel,
        "track number 123": parcel,
    }
    assert {sentence: names(agent, q=sentence)[0] for sentence in best} == best
    assert names(agent, q="zzzz") == names(agent, q="the ？") == []
    first = listing(agent, q="查询", limit=1)
    assert {first["skills"][0]["name"], *names(agent, q="查询", cursor=first["next"])} == {air, parcel}
    assert names(agent, q=parcel.upper())[0] == parcel


@pytest.mark.parametrize("gone", [0, 1])
def test_the_next_page_of_a_search_skips_nothing_when_an_earlier_result_is_gone(server, agent, gone):
    made = sorted(offer(server, agent, description="Counts llamas.") for _ in range(4))
    first = listing(agent, q="llamas", limit=2)
    shown = [skill["name"] for skill in first["skills"]]
    server.admin.do("PATCH", f"/skills/{shown[gone]}", {"enabled": False})
    assert sorted(shown + names(agent, q="llamas", cursor=first["next"])) == made


def waiting_polls(pool, agent, count):
    """They have all reached a server that lets this many wait: it was sent one more, and has turned one away."""
    known = {"If-None-Match": agent.request("GET", "/skills").headers["ETag"]}
    clients = [AccountClient(agent.url, "", agent.key) for _ in range(count + 1)]
    polls = [
        pool.submit(client.request, "GET", "/skills?wait=80", headers=known | {"X-User-ID": unique("u")})
        for client in clients
    ]
    (turned_away,), waiting = wait(polls, return_when=FIRST_COMPLETED)
    assert (turned_away.result().status_code, "Retry-After" in turned_away.result().headers) == (304, True)
    return waiting


def test_a_list_that_has_not_changed_gets_304(server, agent):
    offer(server, agent)
    known = {"If-None-Match": agent.request("GET", "/skills").headers["ETag"]}
    listing(agent, 304, known)
    listing(agent, 304, {"If-None-Match": f'"other", W/{known["If-None-Match"]}'}, wait=1)
    listing(agent, 200, known, **{"as": "openai"})


@pytest.mark.both_modes
def test_a_poll_ends_only_when_this_callers_list_changes(own_server):
    server = own_server(MAX_WAITING=100)
    name = offer(server, agent := server.account("agent"))
    with ThreadPoolExecutor(51) as pool:
        polls = waiting_polls(pool, agent, 50)
        server.publish()
        server.author.do("POST", "/skills", manifest(name, version="1.1.0"))
        expect(agent.call(name), 200)
        server.force(name, "1.1.0", traffic_ratio=1)
        assert {expect(poll.result(), 200)["skills"][0]["version"] for poll in polls} == {"1.1.0"}


@pytest.mark.slow
def test_a_poll_ends_with_its_key_and_with_its_server(own_server):
    server = own_server(MAX_WAITING=2)
    revoked, patient = server.account("agent"), server.account("agent")
    with ThreadPoolExecutor(2) as pool:
        (poll,) = waiting_polls(pool, revoked, 1)
        (key,) = server.admin.get(f"/accounts/{revoked.name}/keys")["results"]
        server.admin.do("DELETE", f"/accounts/{revoked.name}/keys/{key['id']}")
        expect(poll.result(), 401, "UNAUTHENTICATED")
        (poll,) = waiting_polls(pool, patient, 1)
        assert server.deployment.running("up", "serve")[0].stop() == 0
        expect(poll.result(), 304)
