"""The skills that every installation has."""

import pytest

from tests.harness.clients import expect
from tests.harness.commands import ROOT
from tests.harness.upstream import UpstreamReply

NAMES = ("calculate", "parse_json", "summarize_text")
ENGLISH = (
    "The city council approved a new bridge over the river on Monday. The weather was mild. Dr. Lee, who designed "
    "the bridge, said that work on the river bank starts in May. Lunch was served at noon. The council expects the "
    "bridge to cut traffic in the city by a third."
)
CHINESE = (
    "市议会周一批准修建一座跨江大桥。当天天气晴朗。大桥建成后，过江交通压力将明显下降。"
    "午餐在中午供应。市议会预计大桥明年通车。"
)


@pytest.fixture
def call(server):
    for name in NAMES:
        server.grant(name)
    return server.agent.call


def test_they_are_active_granted_to_nobody_and_their_files_are_what_is_stored(server):
    stranger = server.account("agent")
    for name in NAMES:
        expect(stranger.call(name), 404, "SKILL_NOT_FOUND")
        server.grant(name, server.admin)
    folder = ROOT / "skills_app/foundation"
    assert server.cli(server.admin, "validate", folder, "--strict").returncode == 0
    registered = server.cli(server.admin, "register", folder).stdout
    assert registered.splitlines() == [f"Unchanged: {name}@1.0.0 (active)." for name in NAMES]
    for name in NAMES:
        tested = server.cli(server.admin, "test", f"{name}@1.0.0", "--exact")
        assert tested.returncode == 0, tested.stdout


def test_calculate_is_exact(call):
    for expression, result in {
        "2 + 3 * 4": 14,
        "0.1 + 0.2": 0.3,
        "-2 ** 2": -4,
        "2 ** -1 + 7 // 2 - 7 % 4": 0.5,
        "（１２＋３）×２÷４": 7.5,
        "2 ** 64 + 1": 2**64 + 1,
        "9 ** 0.5": 3,
        "007 + 1e3": 1007,
        "(-1) ** 99999": -1,
        "1 / 3": 1 / 3,
    }.items():
        assert expect(call("calculate", {"expression": expression}), 200)["data"] == {"result": result}, expression
    grown = expect(call("calculate", {"expression": "1.0001 ** 10000"}), 200)["data"]["result"]
    assert grown == pytest.approx(1.0001**10000)


def test_calculate_refuses_all_else_without_working_on_it(call):
    """Working on any of the large ones would end as a timeout."""
    for words, expressions in {
        "too large": ["9**9**9", "10**299 * 100", "1e999999999", "1e-999999999", "2 ** 2 ** 2 ** 2 ** 2 ** 2"],
        "not arithmetic": ["x", "pi", "abs(1)", "(1).real", "__import__('os')", "True", "1,000", "2²", "1 << 9", "2^3"],
        "not a whole expression": ["1 +", "2 (3)", "1 2", "()", "(" * 400 + "1" + ")" * 400, " ", "1.2.3"],
        "a percentage or a remainder": ["200 * 10% + 5", "10%", "50% * 8", "200 * 10 % + 5", "200×10％-5"],
        "by zero": ["1 / 0", "1 % (2 - 2)", "0 ** -1"],
        "not a real number": ["(-8) ** 0.5"],
    }.items():
        for expression in expressions:
            refused = expect(call("calculate", {"expression": expression}), 422, "UPSTREAM_REJECTED")
            assert words in refused["error_message"], expression
    expect(call("calculate", {"expression": "1+" * 500 + "1"}), 400, "VALIDATION_FAILED")


def test_parse_json_reads_json_or_says_where_it_is_wrong(server, call):
    for text, value in {
        '{"城市": [1, null]}': {"城市": [1, None]},
        "\ufeff```json\r\n[true]\r\n```\n": [True],
        "7": 7,
    }.items():
        assert expect(call("parse_json", {"text": text}), 200)["data"] == {"value": value}
    for text, words in {'{"a": 1,\n}': "line 2, column 1", "NaN": "finite", "[" * 99 + "]" * 99: "nested"}.items():
        assert words in expect(call("parse_json", {"text": text}), 422, "UPSTREAM_REJECTED")["error_message"]
    assert "marker-1234" not in str(server.record(call("parse_json", {"text": '{"password": "marker-1234"}'})))


@pytest.mark.parametrize(
    ("text", "most", "summary"),
    [
        (ENGLISH, 140, f"{ENGLISH[:64]} The council expects the bridge to cut traffic in the city by a third."),
        (CHINESE, 32, "市议会周一批准修建一座跨江大桥。市议会预计大桥明年通车。"),
        (ENGLISH, 20, "The city council…"),
        ("没有标点" * 50, 10, "没有标点没有标点没…"),
        ("Short.", 10, "Short."),
    ],
)
def test_with_no_model_a_summary_is_the_texts_main_sentences(call, text, most, summary):
    data = expect(call("summarize_text", {"text": text, "max_length": most}), 200)["data"]
    assert data == {"summary": summary, "method": "extractive", "machine_generated": True}


@pytest.mark.parametrize("run", [".", " ", "\n ", "a", '."'])
def test_a_long_run_of_one_thing_is_summarized_within_the_timeout(call, run):
    text = f"Start.{run * (199_000 // len(run))} end"
    assert len(expect(call("summarize_text", {"text": text, "max_length": 50}), 200)["data"]["summary"]) <= 50


@pytest.mark.slow
def test_a_model_summarizes_once_one_is_set_and_the_result_says_when_it_could_not(own_server, upstream):
    said = {"choices": [{"message": {"content": " 大桥获批。" + "很长" * 99}}], "usage": {"total_tokens": 42}}
    server, route = (
        own_server(),
        upstream.route(UpstreamReply(said), UpstreamReply(status=500), UpstreamReply({"choices": []})),
    )
    server.grant("summarize_text")
    server.deployment.set_variables(
        SUMMARY_API_URL=f"{route.url}/v1/", SUMMARY_API_KEY="model-key", SUMMARY_MODEL="small"
    )
    by_model, *others = (
        expect(server.agent.call("summarize_text", {"text": CHINESE, "max_length": 10}), 200) for _ in range(3)
    )
    assert by_model["data"] == {
        "summary": "大桥获批。很长很长…",
        "method": "model",
        "model": "small",
        "machine_generated": True,
    }
    assert by_model["execution_metadata"]["consumed_resources"] == {"tokens": 42}
    heard = route.heard[0]
    assert (heard.rest, heard.headers["Authorization"]) == ("/v1/chat/completions", "Bearer model-key")
    assert (heard.json["model"], heard.json["messages"][1]) == ("small", {"role": "user", "content": CHINESE})
    for reply, why in zip(others, ("answered 500", "not a chat completion"), strict=True):
        assert (reply["data"]["method"], why in reply["data"]["note"]) == ("extractive", True)
