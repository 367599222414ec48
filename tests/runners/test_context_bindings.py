import pytest

from tests.harness import unique
from tests.harness.clients import expect, manifest, reading, writing
from tests.harness.upstream import UpstreamReply


def end_user(server, **profile):
    user_id = unique("user")
    server.admin.do("PUT", f"/users/{user_id}", profile)
    return user_id


def test_the_profile_and_the_history_are_sent(gateway, upstream):
    route, user = upstream.route(), end_user(gateway, timezone="Asia/Shanghai", attributes={"team": "平台"})
    bound = {"zone": "context.user_profile.timezone", "team": "context.user_profile.attributes.team"}
    request = {"body": bound | {"history": "context.task_history"}}
    name = gateway.publish(execution=reading(route.url, method="http_post", request=request))
    for question in ("first", "second"):
        expect(gateway.agent.call(name, {"q": question}, user=user), 200)
    earlier = {"skill_name": name, "input": {"q": "first"}, "output": '{"ok":true}', "status": "succeeded"}
    assert route.heard[1].json == {"q": "second", "zone": "Asia/Shanghai", "team": "平台", "history": [earlier]}


@pytest.mark.parametrize(
    ("source", "names_user", "status"),
    [("attributes.team", True, 403), ("attributes.team", False, 403), ("id", False, 400)],
)
def test_a_call_that_lacks_the_bound_part_of_a_profile_is_not_sent(server, upstream, source, names_user, status):
    route = upstream.route()
    name = server.publish(execution=writing(route.url, request={"query": {"of": f"context.user_profile.{source}"}}))
    expect(server.agent.call(name, user=end_user(server) if names_user else None), status)
    assert route.heard == []


def test_a_cached_result_is_not_given_after_the_bound_profile_has_changed(server, upstream):
    route, user = upstream.route(UpstreamReply(), UpstreamReply({}, 500)), end_user(server, timezone="Asia/Shanghai")
    request = {"query": {"zone": "context.user_profile.timezone"}}
    name = server.publish(execution=reading(route.url, request=request, fallback_strategy="return_cached"))
    expect(server.agent.call(name, user=user), 200)
    assert expect(server.agent.call(name, user=user), 200)["execution_metadata"]["degraded"]
    server.admin.do("PUT", f"/users/{user}", {"timezone": "Europe/Paris"})
    expect(server.agent.call(name, user=user), 502)


def test_sending_the_profile_is_a_privilege_and_an_unknown_field_is_refused(server, upstream):
    url = upstream.route().url
    name = server.publish(execution=reading(url))

    def register(source):
        execution = reading(url, request={"query": {"of": source}})
        return server.author.api("POST", "/skills", manifest(name, version="1.1.0", execution=execution))

    refusal = register("context.user_profile.time_zone").text
    profile = server.admin.get(f"/users/{end_user(server)}")
    assert all(f"context.user_profile.{field}" in refusal for field in profile.keys() - {"active"})
    expect(register("context.user_profile.timezone"), 201)
    changes = server.author.get(f"/skills/{name}/versions/1.1.0/diff")["changes"]
    privileges = [change["message"] for change in changes if change["kind"] == "privilege"]
    assert privileges == ["It now sends context.user_profile.timezone to the upstream."]
