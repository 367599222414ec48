"""New versions and new skills, made in the admin's editor."""

import sqlite3

import pytest
import yaml

from tests.harness import unique
from tests.harness.clients import expect, object_schema, reading
from tests.harness.openapi import document, manifest_of, operation, parameter, released
from tests.harness.pages import visit
from tests.harness.releasing import ReleaseHelper, draft
from tests.harness.workflows import flow, reader

CITY = {"type": "string", "minLength": 1, "description": "城市的名称。\n\n  例如：北京\n"}
FLAT = object_schema(["city"], city=CITY, days={"type": "integer"}, units={"enum": ["c", "f"]})
NESTED = object_schema(order={"$ref": "#/$defs/order"}) | {"$defs": {"order": object_schema(city=CITY)}}


@pytest.fixture
def live(server, upstream):
    examples = [{"query": "北京天气", "input": {"city": " 北京", "days": 2}, "output": {"ok": True}}]
    return draft(
        server, upstream.route().url, title="天气", tags=["a;b"], input_schema=FLAT, examples=examples
    ).active()


def editing(account, version, **entries):
    page = visit(account)
    page.open_row("skill", version.name)
    page.press("New version")
    page.fill(**entries)
    return page


def saved(page, button="Save"):
    page.press("Check the changes")
    page.press(button)
    return page


def test_an_owner_changes_every_text_and_setting_and_the_version_is_reviewed_as_any_other(server, live):
    spare, before = server.publish(), manifest_of(server, live.name)
    page = editing(server.owner, live, title="天气预报", description="第一行\n第二行", tags="天气，出行", timeout="2.5")
    page.fill(max_retries="2", fallback="skill", fallback_skill=spare, retention_0="7", example_0_1="3")
    page.fill(**{"Description of days": "几天", "example_1_0": "上海"})
    page.press("Check the changes")
    page.shows(f"It will be saved as {live.name}@1.1.0.", "What changes from 1.0.0", "Checklist")
    expect(server.owner.api("GET", f"/skills/{live.name}/versions/1.1.0"), 404)
    page.press("Save and ask for review")

    before["contract"]["input_schema"]["properties"]["days"]["description"] = "几天"
    before["contract"]["examples"][0]["input"]["days"] = 3
    before["contract"]["examples"].append({"input": {"city": "上海"}})
    before["execution"] |= {"timeout_ms": 2500, "max_retries": 2, "fallback_strategy": {"skill": spare}}
    before |= {"version": "1.1.0", "title": "天气预报", "description": "第一行\n第二行", "tags": ["天气", "出行"]}
    assert manifest_of(server, live.name, "1.1.0") == before | {"security_requirements": [{"data_retention": "7d"}]}
    made = ReleaseHelper(server, live.name, "1.1.0", server.owner.get(f"/skills/{live.name}/versions/1.1.0")["digest"])
    assert made.move(server.owner, "staging").status_code == 409
    assert made.staged().review(server.owner, "owner").status_code == 403


def test_a_form_that_nobody_touched_changes_nothing(server, upstream, live):
    nested = draft(server, upstream.route().url, input_schema=NESTED, examples=[{"input": {"order": {"city": "x"}}}])
    workflow = draft(server, "", execution=flow(reader(server, upstream).step()))
    for version in (live, nested.active(), workflow.active()):
        page = editing(server.author, version)
        page.press("Check the changes")
        page.shows("Nothing differs from 1.0.0.")


@pytest.mark.parametrize(
    ("entries", "number"),
    [
        ({"title": "新的"}, "1.0.1"),
        ({"timeout": "3"}, "1.1.0"),
        ({"input_1_required": "on"}, "2.0.0"),
        ({"title": "新的", "number": "1.5.0"}, "1.5.0"),
    ],
)
def test_the_number_is_proposed_from_the_diff(server, live, entries, number):
    page = editing(server.author, live, **{key: value for key, value in entries.items() if value != "on"})
    page.check("input_1_required", "input_1_required" in entries)
    saved(page).shows(f"{live.name}@{number} is saved in dev")


def test_it_starts_with_the_live_versions_overrides(server, live):
    server.override(live.name, timeout_ms=1234, max_concurrency=3)
    saved(editing(server.owner, live, title="新的"))
    execution = manifest_of(server, live.name, "1.1.0")["execution"]
    assert (execution["timeout_ms"], execution["max_concurrency"]) == (1234, 3)


def test_only_what_has_been_checked_is_saved_and_no_other_draft_is_replaced(server, live):
    first, second = editing(server.owner, live, title="甲"), editing(server.author, live, title="乙")
    for page in (first, second):
        page.press("Check the changes")
    first.press("Save")
    second.press("Save")
    second.shows("nothing is saved yet", f"saved as {live.name}@1.0.2", "it lacks the changes in 1.0.1")
    second.fill(number="1.0.1")
    second.press("Save")
    assert "exists" in second.text("#id_number_error")
    assert manifest_of(server, live.name, "1.0.1")["title"] == "甲"


def test_an_error_stands_at_its_field(server, live):
    page = editing(server.author, live, description="", endpoint="", number="v2")
    page.press("Check the changes")
    assert page.text("#id_description_error") == "Fill this in."
    for field, typed in {
        "example_0_1": "two",
        "example_0_output": "{",
        "endpoint": "http://a.example/｛city｝",
        "number": "v2",
    }.items():
        page = editing(server.author, live, **{"title": "新的", field: typed})
        page.press("Check the changes")
        assert page.text(f"#id_{field}_error")


def test_the_yaml_tab_takes_the_entries_along_and_gives_an_owner_no_more_rights(server, upstream, live):
    page = editing(server.owner, live, title="新的")
    assert page.all("[name=endpoint]") == []
    page.press("YAML")
    shown = yaml.safe_load(page.field("text").value)
    assert (shown["title"], shown["version"]) == ("新的", "1.0.1")
    page.fill(text=yaml.safe_dump(shown | {"execution": reading(upstream.route().url)}))
    page.press("Check the changes")
    page.shows("An owner can change only texts")
    page.press("Form")
    assert page.field("title").value == "新的"
    page.press("YAML")
    saved(page).shows(f"{live.name}@1.0.1 is saved")
    assert visit(server.security).goto(page.url + "../revise/").status == 403


def new_skill(server, *inputs, **entries):
    page = visit(server.author).goto("/admin/skills_app/skill/")
    page.press("New skill")
    page.fill(name=(name := unique("skill")), description="查询订单。", **entries)
    page.check("It only reads")
    for index, (field, kind, example) in enumerate(inputs):
        if index:
            page.press("Add another input")
        typed = {"name": field, "type": kind, "description": "说明。", "example": example}
        page.fill(**{f"new_{index}_{key}": value for key, value in typed.items()})
        page.check(f"new_{index}_required")
    return name, saved(page)


def test_an_author_makes_an_http_skill_and_corrects_its_draft(server, upstream):
    route = upstream.route()
    name, page = new_skill(server, ("id", "integer", "７"), ("ful", "boolean", "是"), endpoint=f"{route.url}/{{id}}")
    assert manifest_of(server, name)["contract"]["examples"] == [{"input": {"id": 7, "ful": True}}]
    page.press("Edit")
    page.check("input_1_removed")
    page.fill(new_0_name="full", new_0_type="boolean")
    saved(page).shows(f"{name}@1.0.0 is saved")
    server.force(name)
    expect(server.author.call(name, {"id": 7, "full": True}), 200)
    assert route.heard[-1].rest == "/7?full=true"


def test_an_author_makes_an_sql_skill(server, tmp_path):
    with sqlite3.connect(path := tmp_path / "orders.db") as database:
        database.executescript("CREATE TABLE orders (id, state); INSERT INTO orders VALUES (7, '已发货')")
    origin = server.allow_database(f"sqlite:///{path}")
    page = visit(server.admin).goto("/admin/skills_app/skill/do/new/")
    page.fill(
        name=unique("skill"),
        description="查询。",
        method="sql",
        endpoint=origin,
        statement="SELECT id，state FROM orders",
    )
    page.check("It only reads")
    page.press("Check the changes")
    assert "no such column" in page.text("#checklist")
    statement = "SELECT state\nFROM orders WHERE id = :id"
    name, _ = new_skill(server, ("id", "integer", "7"), method="sql", endpoint=origin, statement=statement)
    server.force(name)
    assert expect(server.author.call(name, {"id": 7}), 200)["data"]["rows"] == [{"state": "已发货"}]


def test_a_change_stays_in_its_major_version_and_is_not_saved_twice(server, upstream, live):
    draft(server, upstream.route().url, live.name, version="2.0.0")
    saved(editing(server.owner, live, title="新的")).shows(f"{live.name}@1.0.1 is saved")
    page = editing(server.owner, live, title="新的")
    page.press("Check the changes")
    page.shows("Nothing differs from 1.0.1.")
    page = editing(server.author, live)
    page.check("input_1_required")
    saved(page).shows(f"{live.name}@3.0.0 is saved")


def test_removing_an_imported_input_removes_its_binding(server, upstream):
    route, tags = upstream.route(), parameter("tags", explode=False) | {"schema": {"type": "array", "items": {}}}
    described = document({"/": {"get": operation("find", parameters=[tags, parameter("q")])}})
    name = released(server, described, route)["find"]
    page = editing(server.author, ReleaseHelper(server, name, "1.0.0", ""))
    page.check("input_0_removed")
    saved(page).shows(f"{name}@2.0.0 is saved")
    assert "tags" not in str(manifest_of(server, name, "2.0.0")["execution"])


def test_a_method_that_writes_is_no_read_and_is_a_privilege(server, live):
    page = editing(server.author, live, method="http_delete")
    page.press("Check the changes")
    assert "does not only read" in page.text("#id_effect_error")
    page.check("It changes something")
    page.press("Check the changes")
    assert "privilege The method was" in page.text("#diff")


def test_the_check_finds_a_fallback_that_needs_another_input(server, live):
    page = editing(server.owner, live, fallback="skill", fallback_skill="calculate")
    page.press("Check the changes")
    assert "needs expression, which its callers do not send" in page.text("#checklist")
