"""Python skills, in real child processes."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from tests.harness import eventually, unique
from tests.harness.clients import DRY_RUN, LONG_TIMEOUT, expect, id_of, manifest, reading, writing
from tests.harness.commands import ROOT
from tests.harness.pages import visit
from tests.harness.tooling import call_tool
from tests.harness.upstream import UpstreamReply

PYTHON_PATH = ROOT / "tests/runners/python_path"


def python(function, **execution):
    return {"method": "python", "function": f"toy_skills:{function}", "side_effects": ["none"], **execution}


def list_toys(server):
    server.deployment.set_variables(TOY_COLOUR="red", TOY_TOKEN="toy-token-value")
    variables = ("--env", "TOY_COLOUR", "--env", "TOY_TOKEN")
    assert server.deployment.run("allow", "python:toy_skills", "--path", PYTHON_PATH, *variables).returncode == 0
    return server


@pytest.fixture(scope="module")
def _listed(shared_server):
    list_toys(shared_server)


@pytest.fixture
def toys(server, _listed):
    return server


def is_alive(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().rpartition(")")[2].split()[0] != "Z"


@pytest.mark.both_modes
def test_it_runs_in_a_workers_child_that_is_reused_and_has_only_its_own_variables(toys):
    name = toys.publish(execution=python("look_around", env=["TOY_TOKEN"]))
    first, second = (expect(toys.agent.call(name, {"city": "北京"}), 200)["data"] for _ in range(2))
    assert (first["input"], first["stdin"], first["has_django"]) == ({"city": "北京"}, "", False)
    assert first["pid"] == second["pid"]
    assert first["parent"] == toys.deployment.running("up", "worker")[0].popen.pid
    assert first["environment"].keys() == {"PATH", "HOME", "LANG", "TOY_TOKEN"}
    assert first["environment"]["TOY_TOKEN"] == "[REDACTED]"
    assert "noise" not in toys.deployment.logs()
    assert expect(toys.agent.call(toys.publish(execution=python("later")), {"a": 1}), 200)["data"] == {"a": 1}


@pytest.mark.both_modes
def test_its_context_has_the_profile_the_history_and_what_rules_provide(toys):
    name, earlier = toys.publish(execution=python("look_around")), toys.publish(execution=python("later"))
    user, task = unique("user"), unique("task")
    toys.issuer.do("PUT", f"/users/{user}", {"language": "zh", "access_level": "gold"})
    toys.rule(name, "provide", values={"max_rows": 5})
    expect(toys.agent.call(earlier, {"text": "x" * 999, "password": "hunter2hunter2"}, user=user, context=task), 200)
    expect(toys.agent.call(earlier, user="someone else", context=task), 200)
    context = expect(toys.agent.call(name, user=user, context=task), 200)["data"]["context"]
    assert (context["user_profile"]["access_level"], context["policy_rules"]) == ("gold", {"max_rows": 5})
    (past,) = context["task_history"]
    assert (past["skill_name"], past["status"], past["input"]["password"]) == (earlier, "succeeded", "[REDACTED]")
    assert (past["output"][:11], len(past["output"])) == ('{"text":"xx', 200)


def test_with_no_user_and_no_context_it_has_no_history(toys):
    name = toys.publish(execution=python("look_around"))
    results = [call_tool(toys.agent, name, {"visitor": number})["structuredContent"] for number in range(2)]
    assert [result["context"]["task_history"] for result in results] == [[], []]


def test_what_a_module_keeps_for_one_user_is_never_seen_by_another(toys):
    name = toys.publish(execution=python("remember"))
    notes = [expect(toys.agent.call(name, {"note": user}, user=user), 200)["data"] for user in "aba"]
    assert notes == [["a"], ["b"], ["a", "a"]]


def test_a_number_keeps_its_digits_and_a_decimal_may_be_returned(toys):
    response = toys.agent.call(toys.publish(execution=python("add_up")), data='{"n": 99999999999999.99}')
    assert '{"given":99999999999999.99,"sum":100000000000000.09}' in response.text


@pytest.mark.parametrize(
    ("execution", "words"),
    [
        ({"function": "os:system"}, "No listed package holds os:system"),
        ({"function": "toy_skills_too:run"}, "No listed package"),
        ({"estimate": "os:getcwd"}, "No listed package"),
        ({"function": "toy_skills:system"}, "not a function that toy_skills defines"),
        ({"function": "toy_skills:absent"}, "AttributeError"),
        ({"env": ["UNLISTED"]}, "does not list UNLISTED"),
        ({"env": ["SKILLWARD_HOME"]}, "platform's own"),
    ],
)
def test_it_names_only_what_the_host_has_listed(toys, execution, words):
    name = toys.publish(execution=python("later") | execution)
    assert words in expect(toys.agent.call(name), 500, "NOT_CONFIGURED")["error_message"]


def test_only_the_host_lists_a_package_and_only_its_developers_run_a_draft(toys):
    assert (
        "on the host" in expect(toys.admin.api("POST", "/destinations", {"origin": "python:os"}), 400)["error_message"]
    )
    name = toys.author.do("POST", "/skills", manifest(execution=python("spend", estimate="toy_skills:estimate")))[
        "name"
    ]
    expect(toys.author.call(f"{name}/1.0.0"), 403, "FORBIDDEN")
    dry = expect(toys.author.call(f"{name}/1.0.0", {"text": "abc"}, headers=DRY_RUN), 200)
    assert dry["execution_metadata"]["estimate"]["consumed_resources"] == {}


@pytest.mark.parametrize(
    ("how", "status", "code", "words"),
    [
        (
            "raise",
            500,
            "EXECUTION_FAILED",
            "ValueError: no good: {'how': 'raise', 'password': '[REDACTED]'} (toy_skills",
        ),
        ("exit", 500, "EXECUTION_FAILED", "SystemExit"),
        ("crash", 500, "EXECUTION_FAILED", "process ended"),
        ("memory", 500, "EXECUTION_FAILED", "more than its 128 MiB"),
        ("set", 502, "OUTPUT_INVALID", "type set"),
        ("nan", 502, "OUTPUT_INVALID", "not plain JSON"),
        ("huge", 502, "OUTPUT_INVALID", "over the limit"),
    ],
)
def test_an_accident_fails_its_own_call_alone(toys, how, status, code, words):
    name = toys.publish(execution=python("misbehave", memory_mb=128))
    assert words in expect(toys.agent.call(name, {"how": how, "password": "pass-word"}), status, code)["error_message"]
    assert expect(toys.agent.call(name), 200)["data"]["pid"]


@pytest.mark.parametrize(("effect", "status", "code"), [("none", 504, "TIMEOUT"), ("pays", 502, "OUTCOME_UNKNOWN")])
def test_an_endless_loop_is_killed_with_what_it_started(toys, tmp_path, effect, status, code):
    name = toys.publish(execution=python("misbehave", side_effects=[effect], **LONG_TIMEOUT))
    expect(toys.agent.call(name), 200)  # So that starting a process takes none of the loop's time.
    toys.override(name, timeout_ms=2000)
    expect(toys.agent.call(name, {"how": "loop", "file": str(tmp_path / "pids")}), status, code)
    eventually(lambda: not any(map(is_alive, (tmp_path / "pids").read_text().split())))


def test_it_reports_what_it_used_and_can_refuse(toys):
    name = toys.publish(execution=python("spend"))
    assert expect(toys.agent.call(name), 200)["execution_metadata"]["consumed_resources"] == {"tokens": 7, "pages": 1}
    refused = expect(toys.agent.call(name, {"refuse": True}), 422, "UPSTREAM_REJECTED")
    assert (refused["error_message"], refused["suggestion"]) == ("余额不足。", "Ask for less.")


@pytest.mark.both_modes
def test_a_dry_run_asks_its_estimate_on_a_worker_and_spends_nothing(toys):
    name = toys.publish(execution=python("spend", estimate="toy_skills:estimate", side_effects=["pays"]))
    toys.budget(name, 1, amount="1")
    toys.rule(name, "require_approval")
    for _ in range(2):
        response = toys.agent.call(name, {"text": "abc"}, headers=DRY_RUN, key="same")
        metadata = expect(response, 200)["execution_metadata"]
        used = {"tokens": 3, "parent": toys.deployment.running("up", "worker")[0].popen.pid}
        assert metadata["estimate"] == {"duration_ms": 40, "consumed_resources": used}
        assert (metadata["dry_run"], metadata["needs_approval"], metadata["consumed_resources"]) == (True, True, {})
        assert toys.record(response)["sent_at"] is None


def test_it_makes_governed_calls_to_its_dependencies_alone(toys, upstream):
    route = upstream.route(UpstreamReply({"n": 1, "api_key": "the upstream's"}))
    allowed, denied, undeclared = (toys.publish(execution=reading(route.url)) for _ in range(3))
    toys.rule(denied)
    name = toys.publish(execution=python("relay"), dependencies=[{"name": allowed}, {"name": denied}])
    reply = expect(toys.agent.call(name, {"names": [allowed, denied, undeclared], "catch": True}, user="lin"), 200)
    assert reply["data"] == [{"n": 1, "api_key": "[REDACTED]"}, "POLICY_DENIED", "FORBIDDEN"]
    records = toys.admin.get("/calls", parent_id=id_of(reply))["results"]
    assert {(each["skill"], each["step"], each["user"]) for each in records} == {
        (allowed, 1, "lin"),
        (denied, 2, "lin"),
    }
    assert denied in expect(toys.agent.call(name, {"names": [denied]}), 403, "POLICY_DENIED")["error_message"]
    assert len(route.heard) == 1


def test_it_can_use_a_dependencys_secret_and_cannot_show_it(toys, upstream):
    marker, route = unique("issued-marker"), upstream.route()
    login = toys.publish(execution=reading(upstream.route(UpstreamReply({"access_token": marker})).url))
    send = toys.publish(execution=writing(route.url))
    name = toys.publish(execution=python("pass_on"), dependencies=[{"name": login}, {"name": send}])
    assert expect(toys.agent.call(name, {"from": login, "to": send}), 200)["data"] == {"used": "[REDACTED]"}
    assert (route.heard[0].json, marker.encode() in toys.deployment.stored_bytes()) == ({"using": marker}, False)
    raised = toys.agent.call(toys.publish(execution=python("look_up_the_password")), {"password": "a\\b'c\"密码\n"})
    assert "KeyError: '[REDACTED]'" in expect(raised, 500)["error_message"]


@pytest.mark.both_modes
def test_it_lends_its_destinations_only_slot_to_its_dependency(toys):
    listed = next(
        row for row in toys.admin.get("/destinations", limit=1000)["results"] if "toy_skills" in row["origin"]
    )
    inner = toys.publish(execution=python("later"))
    outer = toys.publish(execution=python("relay"), dependencies=[{"name": inner}])
    toys.admin.do("PATCH", f"/destinations/{listed['id']}", {"max_concurrency": 1})
    answered = toys.agent.call(outer, {"names": [inner]})
    toys.admin.do("PATCH", f"/destinations/{listed['id']}", {"max_concurrency": None})
    assert expect(answered, 200)["data"] == [{}]


def test_it_is_never_run_again_once_a_dependency_has_written(toys, upstream):
    send = toys.publish(execution=writing((route := upstream.route()).url))
    execution = python("relay", idempotent=True, max_retries=2, timeout_ms=3000)
    name = toys.publish(execution=execution, dependencies=[{"name": send}])
    assert expect(toys.agent.request("GET", f"/skills/{name}"), 200)["read_only"] is False
    failed = expect(toys.agent.call(name, {"names": [send], "then_sleep": 60}), 502, "OUTCOME_UNKNOWN")
    assert (f"taken effect: step 1 ({send})" in failed["error_message"], len(route.heard)) == (True, 1)


@pytest.mark.both_modes
def test_callers_that_hold_every_process_do_not_keep_their_dependencies_from_one(toys):
    inner = toys.publish(execution=python("later", **LONG_TIMEOUT))
    outer = toys.publish(execution=python("relay", **LONG_TIMEOUT), dependencies=[{"name": inner}])
    replies = toys.agent.at_once(12, lambda agent: agent.call(outer, {"names": [inner], "input": {"a": 1}}))
    assert [expect(reply, 200)["data"] for reply in replies] == [[{"a": 1}]] * 12


def test_edited_code_is_what_the_next_call_runs(server, tmp_path):
    (module := tmp_path / f"{unique('edited')}.py").write_text("def run(given, context): return 1")
    assert server.deployment.run("allow", f"python:{module.stem}", "--path", tmp_path).returncode == 0
    name = server.publish(execution=python("") | {"function": f"{module.stem}:run"})
    assert expect(server.agent.call(name), 200)["data"] == 1
    module.write_text("def run(given, context) return")
    assert "SyntaxError" in expect(server.agent.call(name), 500, "NOT_CONFIGURED")["error_message"]
    module.write_text("def run(given, context): return 22")
    assert expect(server.agent.call(name), 200)["data"] == 22


@pytest.mark.slow
def test_a_loop_whose_worker_died_ends_by_itself(own_server, tmp_path):
    server, pids = list_toys(own_server()), tmp_path / "pids"
    name = server.publish(execution=python("misbehave", timeout_ms=4000))
    server.agent.call_async(name, {"how": "loop", "file": str(pids)})
    looping, helper = eventually(lambda: pids.exists() and pids.read_text().split())
    server.deployment.close()
    eventually(lambda: not is_alive(looping))
    with contextlib.suppress(ProcessLookupError):
        os.kill(int(helper), signal.SIGKILL)


def test_a_probe_of_its_first_example_closes_its_breaker(toys):
    execution = python("misbehave", circuit_breaker={"consecutive": 1, "probe_every": "1s"})
    name = toys.publish(execution=execution, examples=[{"query": "Behave.", "input": {}}])
    expect(toys.agent.call(name, {"how": "raise"}), 500)
    eventually(lambda: toys.admin.get("/events", target=f"{name}@1.0.0", action="breaker.closed")["results"])


def test_an_owner_sees_which_exception_a_skill_raised_but_not_its_text(toys):
    reply = toys.agent.call(toys.publish(execution=python("misbehave")), {"how": "raise"}).json()
    page = visit(toys.owner).open_call(id_of(reply))
    assert "Its code raised ValueError" in page.text("#verdict")
    assert "no good" not in page.source
