"""Search by meaning, and the index that it shares with search by words."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import bm25s
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skills_app.discovery.search.index import SearchIndex
from skills_app.discovery.search.meanings import skill_vector
from skills_app.discovery.search.sentence_model import SentenceModel
from skills_app.discovery.search.words import Bm25
from skills_app.manifests.manifest import Manifest
from tests.discovery.real_catalog import HAS_DATA, indexed_texts, publish_catalog, until_indexed
from tests.discovery.tiny_models import write_model
from tests.harness import eventually
from tests.harness.bfcl import search_scores
from tests.harness.clients import AccountClient, expect
from tests.harness.commands import SKILLWARD, done, run
from tests.harness.openapi import document, import_document, operation
from tests.harness.tooling import call_tool, release_import

MULTILINGUAL = Path(__file__).parents[2] / ".venv/multilingual"
TERMS = st.lists(st.sampled_from("abcdef"), min_size=1, max_size=8)


def found(agent, sentence, **query):
    reply = agent.request("GET", "/skills", params={"q": sentence, **query})
    return [skill["name"] for skill in expect(reply, 200)["skills"]]


@given(st.lists(st.tuples(TERMS, st.booleans())), TERMS, TERMS)
def test_a_subset_is_scored_as_bm25s_scores_it_alone(others, first, query):
    index, alone, texts = Bm25(), bm25s.BM25(), [(first, True), *others]
    for terms, _ in texts:
        index.append(terms)
    alone.index([terms for terms, is_seen in texts if is_seen], show_progress=False)
    rows = np.flatnonzero([is_seen for _, is_seen in texts])
    assert index.scores(query, rows) == pytest.approx(alone.get_scores(sorted(set(query))), rel=1e-5)


def version(name, description, number="1.0.0"):
    given = {"name": name, "version": number, "description": description, "execution": {"method": "mock"}}
    manifest = Manifest(given | {"contract": {"input_schema": {"type": "object"}}})
    return SimpleNamespace(digest=manifest.digest, content=SimpleNamespace(parse=lambda: manifest))


def indexed(model, versions):
    index = SearchIndex(model)
    for each in versions:
        index.add(each)
    index.put_vectors({row: skill_vector(model, text) for row, text in index.take_unembedded(len(versions)).items()})
    return index


def test_a_new_skill_ranks_by_its_words_and_only_a_new_text_is_embedded(tmp_path):
    old = [version(f"old_{number}", "An umbrella.") for number in range(30)] + [version("post", "A parcel.")]
    index = indexed(SentenceModel(write_model(tmp_path)), old)
    index.add(version("post", "A parcel.", "1.1.0"))
    index.add(new := version("new", "The rain."))
    assert index.count_unembedded() == 1
    # Of the 30 that match only in meaning, the closest 20 are listed.
    assert index.rank([*old, new], "rain") == [31, *range(20)]


@pytest.mark.parametrize(
    ("sentence", "best"),
    [
        ("Remove that parcel", {"delete"}),
        ("Please RENAME the parcel", {"update"}),
        ('Register a parcel with the label "erase me"', {"create"}),
        ("Where is my parcel?", {"get"}),
        ("How do I remove a parcel?", {"get", "delete"}),
        ("把这个 parcel 删掉", {"delete"}),
    ],
)
def test_verbs_choose_among_the_skills_for_one_object(tmp_path, sentence, best):
    model, verbs = SentenceModel(write_model(tmp_path)), ["create", "get", "update", "delete"]
    # Skills with equal scores keep their order, so both orders are tried.
    for order in (verbs, verbs[::-1]):
        versions = [version(f"{verb}_parcel", "A shipment.") for verb in order]
        ranked = [order[position] for position in indexed(model, versions).rank(versions, sentence)]
        assert (set(ranked[: len(best)]), len(ranked)) == (best, 4)


def test_skills_that_the_caller_cannot_see_do_not_change_the_order(tmp_path):
    model = SentenceModel(write_model(tmp_path))
    seen = [version("one", "A parcel."), version("two", "A forecast."), version("three", "A bill.")]
    # Counted in, the hidden skills would make the best skill's topic look common, and it would come second.
    for sentence, topic, order in (
        ("courier umbrella", "A parcel.", [0, 1]),
        ("parcel forecast", "A forecast.", [1, 0]),
    ):
        hidden = [version(f"hidden_{number}", topic) for number in range(30)]
        assert indexed(model, seen + hidden).rank(seen, sentence) == indexed(model, seen).rank(seen, sentence) == order


@pytest.mark.both_modes
def test_a_skill_is_found_by_meaning_only_by_those_who_may_call_it(own_server, tmp_path):
    server = own_server(SEARCH_MODEL=write_model(tmp_path))
    agent, other = server.agent, server.account("agent")
    server.publish("weather", description="The forecast.", tags=["outdoors"])
    server.publish("tracking", description="Where a shipment is.")
    server.grant("tracking", other)
    eventually(lambda: found(agent, "umbrella") == ["weather"] and found(agent, "courier") == ["tracking"])

    by_mcp = call_tool(agent, "skillward_find", {"query": "umbrella"}, query="?mode=search")
    assert [skill["name"] for skill in by_mcp["structuredContent"]["skills"]] == ["weather"]
    assert (found(other, "umbrella"), found(other, "courier")) == ([], ["tracking"])
    assert found(agent, "courier", tags="outdoors") == found(agent, "money") == found(agent, "zzzz") == []
    # The model does not know these words, so they are matched only as words.
    assert found(agent, "track it") == found(agent, "tracking") == ["tracking"]

    known = {"If-None-Match": agent.request("GET", "/skills?q=money").headers["ETag"]}
    with ThreadPoolExecutor() as pool:
        poller = AccountClient(agent.url, agent.name, agent.key)
        poll = pool.submit(poller.request, "GET", "/skills?q=money&wait=30", headers=known)
        server.publish("tracking", version="1.1.0", traffic_ratio=1, description="The invoice.")
        assert [skill["version"] for skill in expect(poll.result(), 200)["skills"]] == ["1.1.0"]
    assert found(agent, "courier") == []


@pytest.mark.slow
def test_searches_and_calls_go_on_while_skills_are_indexed_and_a_poll_sees_the_result(own_server, upstream, tmp_path):
    server = own_server()
    server.publish("first", description="The forecast.")
    paths = {f"/{n}": {"get": operation(f"read{n}", description="A parcel. " * 30)} for n in range(260)}
    release_import(server, batch := import_document(server, document(paths), upstream.origin))
    server.publish("last", description="The forecast.")
    server.deployment.env["SKILLWARD_SEARCH_MODEL"] = str(write_model(tmp_path, slow=True))
    server.deployment.kill_and_restart()
    (process,) = server.deployment.running()

    assert found(server.agent, "forecast") in (["first", "last"], ["last", "first"])
    expect(server.agent.call("first"), 200)
    early = server.agent.request("GET", "/skills?q=umbrella")
    assert (len(early.json()["skills"]) < 2, indexed_texts(process)) == (True, 0)
    while len(expect(early, 200)["skills"]) < 2:
        began = time.monotonic()
        early = server.agent.request(
            "GET", "/skills?q=umbrella&wait=80", headers={"If-None-Match": early.headers["ETag"]}
        )
        assert time.monotonic() - began < 80, "The poll was not woken."
    until_indexed(server)

    # Once most of the index is of retired versions, a smaller one replaces it.
    server.admin.do("POST", f"/imports/{batch['id']}/status", {"status": "inactive", "reason": "A test."})
    eventually(lambda: server.publish() and indexed_texts(process) < 100)
    assert found(server.agent, "umbrella") == ["first", "last"]
    server.deployment.stop()


@pytest.fixture(scope="module")
def default_model(tmp_path_factory):
    done(run(*SKILLWARD, "search-model", folder := tmp_path_factory.mktemp("model")))
    return folder


@pytest.mark.slow
def test_the_default_model_finds_a_skill_that_shares_no_word_with_the_sentence(own_server, default_model):
    server = own_server(SEARCH_MODEL=default_model)
    server.publish("get_weather", description="Returns the weather forecast for a city.")
    server.publish("book_flight", description="Reserves a seat on an airline.")
    server.publish("track_parcel", description="查询快递包裹的物流状态。")
    until_indexed(server)
    assert found(server.agent, "Will it rain tomorrow?") == ["get_weather"]
    assert found(server.agent, "I need plane tickets to Rome") == ["book_flight"]
    assert found(server.agent, "我的快递到哪了") == ["track_parcel"]
    assert found(server.agent, "zzzz") == found(server.agent, "the ？") == found(server.agent, "ช่วยหาแม่บ้าน") == []


@pytest.mark.slow
@pytest.mark.skipif(not HAS_DATA, reason="Set TEST_DATA to a folder with bfcl/ and openapi/.")
def test_the_default_model_finds_real_skills_more_often_than_words_do(own_server, upstream, default_model):
    server = own_server(SEARCH_MODEL=default_model)
    questions = publish_catalog(server, upstream.origin)
    until_indexed(server)
    # By words alone, these are 0.87 and 0.58.
    assert search_scores(server.agent, questions["BFCL"])[1] > 0.89
    assert search_scores(server.agent, questions["tuning, English"])[1] > 0.8


@pytest.mark.slow
@pytest.mark.skipif(not MULTILINGUAL.exists(), reason="Run make multilingual-model.")
def test_a_multilingual_model_finds_an_english_skill_for_a_chinese_question(own_server):
    server = own_server(SEARCH_MODEL=MULTILINGUAL)
    skills = {
        "明天会下雨吗？": server.publish("get_weather", description="Returns the weather forecast for a city."),
        "帮我订一张去罗马的机票": server.publish("book_flight", description="Reserves a seat on an airline."),
        "我的快递到哪了": server.publish("track_parcel", description="Shows where a shipment is."),
    }
    until_indexed(server)
    assert {sentence: found(server.agent, sentence)[0] for sentence in skills} == skills
