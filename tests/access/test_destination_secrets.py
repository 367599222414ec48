"""Where a variable's value comes from: a destination's secret, the env file, or a file of its own."""

import sys

import pytest

from tests.harness import eventually, unique
from tests.harness.clients import expect, reading
from tests.harness.pages import visit
from tests.harness.tooling import SDK_SERVER, import_tools, stdio
from tests.harness.upstream import Upstream, UpstreamReply


def skill_with(server, url, variable):
    return server.publish(execution=reading(url, auth={"type": "bearer_token", "token_source": f"env:{variable}"}))


def sent_by(server, name, route):
    expect(server.agent.call(name), 200)
    return route.heard[-1].headers["Authorization"].removeprefix("Bearer ")


def secret_path(server, origin, name):
    return f"/destinations/{server.admin.do('POST', '/destinations', {'origin': origin})['id']}/secrets/{name}"


@pytest.mark.both_modes
def test_a_secret_wins_over_the_env_file_at_its_own_destination_from_the_next_call(server, upstream):
    variable = unique("API_TOKEN")
    with Upstream() as other:
        routes, path = (upstream.route(), other.route()), secret_path(server, upstream.origin, variable)
        for origin in (upstream.origin, other.origin):
            server.allow(origin, **{variable: "from-the-file"})
        names = [skill_with(server, route.url, variable) for route in routes]
        for value, status in (("first-secret", 201), ("second-secret", 200)):
            assert "-secret" not in str(expect(server.security.api("PUT", path, {"value": f" {value}\n"}), status))
            assert [sent_by(server, *each) for each in zip(names, routes, strict=True)] == [value, "from-the-file"]
    assert variable in server.security.get(path.partition("/secrets")[0])["secrets"]
    server.security.do("DELETE", path)
    assert sent_by(server, names[0], routes[0]) == "from-the-file"
    expect(server.security.api("DELETE", path), 404)


@pytest.mark.both_modes
def test_a_secret_that_is_set_in_the_admin_is_all_that_a_skill_needs(server):
    with Upstream() as api:
        server.allow(api.origin)
        route, page = api.route(lambda heard, _: UpstreamReply({"echo": heard.rest})), visit(server.security)
        name = server.publish(execution=reading(f"${{SHOP}}{route.path}/${{HOOK}}"))
        for variable, value in (("SHOP", api.origin), ("HOOK", "a-secret-path")):
            page.open_in("policies/destination", api.origin)
            page.press("Set a secret")
            page.fill(name="not a name", value=value)
            page.press("Save")
            assert (page.status, page.field("value").value) == (400, None)
            page.fill(name=variable, value=value)
            page.press("Save")
            page.shows(f"{variable} secret Set by {server.security.name}")
        assert expect(server.agent.call(name), 200)["data"] == {"echo": "/[REDACTED]"}
        assert route.heard[0].rest == "/a-secret-path"
        findings = server.admin.get(f"/skills/{name}/versions/1.0.0")["findings"]
        assert "not_configured" not in [finding["code"] for finding in findings]

        page.press("Edit")
        page.fill(env="SHOP")
        page.confirm("Save", f"The secret HOOK of {api.origin} is deleted")
        expect(server.agent.call(name), 500, "NOT_CONFIGURED")


def test_a_secret_cannot_change_what_a_worker_runs_or_opens(server, upstream):
    program, database = stdio(server, [sys.executable]), server.allow_database("sqlite:////missing")
    (variable,) = server.admin.do("POST", "/destinations", {"origin": database})["env"]
    for origin, name, value, cause in [
        (program, "NODE_OPTIONS", "--import=data:,", "end in TOKEN"),
        (database, variable, "sqlite:////etc/other.db", "postgresql://"),
        (upstream.origin, "SKILLWARD_SECRET_KEY", "a", "platform's own"),
        (upstream.origin, "A_TOKEN", "two\nlines", "one line"),
        (upstream.origin, "A_TOKEN", "a" * 16_001, "one line"),
    ]:
        response = server.security.api("PUT", secret_path(server, origin, name), {"value": value})
        assert cause in expect(response, 400, "VALIDATION_FAILED")["error_message"]


@pytest.mark.slow
def test_a_stdio_server_is_started_again_with_a_new_secret(server):
    path = secret_path(server, program := stdio(server, SDK_SERVER), "API_KEY")
    name, pids = f"{import_tools(server, program)}_process", set()
    for value in ("first-secret", "second-secret"):
        server.security.do("PUT", path, {"value": value})
        data = expect(server.agent.call(name), 200)["data"]
        assert "API_KEY=[REDACTED]" in data["variables"]
        pids.add(data["pid"])
    assert len(pids) == 2


def test_a_variable_may_come_from_a_file_that_is_read_again_when_it_changes(server, upstream, tmp_path):
    variable, route, file = unique("API_TOKEN"), upstream.route(), tmp_path / "令牌"
    server.allow(upstream.origin, **{variable: ""})
    server.deployment.set_variables(**{f"{variable}_FILE": file})
    name = skill_with(server, route.url, variable)
    assert f"{variable}_FILE" in expect(server.agent.call(name), 500, "NOT_CONFIGURED")["error_message"]
    for value, saved in (("first", b"first\n"), ("second", b"\xef\xbb\xbfsecond\r\n")):
        file.write_bytes(saved)
        eventually(lambda value=value: sent_by(server, name, route) == value)
    server.deployment.set_variables(**{variable: "given directly"})
    eventually(lambda: sent_by(server, name, route) == "given directly")
