"""`plan` and `apply` on a few files: rights, conflicts and mistakes."""

import codecs
import re

import pytest

from tests.catalog.folders import Checkout, last_event
from tests.harness import unique
from tests.harness.clients import expect, manifest, reading, writing
from tests.harness.commands import skillward
from tests.harness.workflows import flow, step
from tests.people.accounts import group_of


@pytest.fixture
def folder(server, tmp_path):
    return Checkout(server, tmp_path)


def rule_for(skill, **fields):
    return {"name": f"no-{skill}", "skills": [skill], "effect": "deny", **fields}


def test_a_plan_reads_as_a_diff(server, folder, upstream):
    url, tag = upstream.route().url, unique("tag")
    name, group = server.publish(execution=reading(url)), group_of(server, server.agent)
    other = server.publish()
    folder.write(rules=[rule_for(name, when="false", agents=["a"])], toolsets=[{"name": tag, "tags": [tag]}])
    folder.write(grants=[{"group": group, "toolsets": [tag]}]).run("apply")
    folder.write(rules=[rule_for(name, when="input.city == '北京'", message="a\n+ rule b\u202e")])
    folder.write(skills=[manifest(name, version="2.0.0", tags=[tag], execution=writing(url))])
    folder.write(grants=[{"group": group, "toolsets": [tag], "call": [other]}])

    lines = folder.run("plan", code=2).splitlines()
    start = lines.index(f"~ rule no-{name}")
    assert lines[start + 1 : start + 6] == [
        "-     when: false",
        "+     when: input.city == '北京'",
        r'+     message: "a\n+ rule b\u202e"',
        "-     agents: a",
        "!     It names no agents any more, so it covers all of them.",
    ]
    assert {
        f"~ grants {group}",
        f"+     call: {other}",
        f"+ version {name}@2.0.0",
        "!     privilege: It was read-only, and now writes.",
        f"!     privilege: It joins the toolset {tag}, and so can be called by {group}.",
    } <= set(lines)


@pytest.mark.both_modes
def test_a_late_mistake_undoes_everything(server, folder):
    name, group = unique("skill"), unique("group")
    folder.write(skills=[manifest(name)], rules=[rule_for(name)])
    folder.write(grants=f"grants:\n- group: {group}\n  call:\n  - {name}\n  - {name}x\n")
    before = last_event(server)
    for command in ("plan", "apply"):
        assert f"{folder.path}/grants.yaml:5: error: There is no skill named" in folder.run(command, code=1)
    assert last_event(server) == before
    for path in (f"/skills/{name}", f"/policies/no-{name}", f"/groups/{group}"):
        expect(server.admin.api("GET", path), 404)


@pytest.mark.both_modes
def test_apply_refuses_a_plan_that_is_out_of_date(server, folder):
    name = server.publish()
    plan = folder.write(rules=[rule_for(name, when="false")]).json("plan", code=2)["id"]
    server.rule(name, when="false")
    refusal = folder.json("apply", "--plan", plan, code=1)
    assert (refusal["error"]["code"], "server's catalog has changed" in refusal["error_message"]) == ("STALE", True)

    plan = folder.json("plan", code=2)["id"]
    assert "other changes" in folder.write(rules=[rule_for(name)]).run("apply", "--plan", plan, code=1)
    assert "not the id of a plan" in folder.run("apply", "--plan", "", code=1)
    folder.write(rules=[rule_for(name, when="false")])
    expect(server.agent.call(name), 200)
    server.account("agent")
    assert "Applied." in folder.run("apply", "--plan", plan)
    assert "No changes" in folder.run("apply", "--plan", plan)


def test_apply_has_only_its_keys_rights_and_plan_needs_only_to_read(server, folder):
    mine, theirs, author = unique("skill"), server.publish(), server.account("author")
    folder.write(skills=[manifest(mine)], rules=[rule_for(mine)])
    planned = folder.json("plan", code=2, account=server.account("auditor"))
    assert [each["name"] for each in planned["changes"]] == [f"no-{mine}", f"{mine}@1.0.0"]
    assert "may not register skills" in planned["forbidden"][0]["message"]
    before = last_event(server)
    refusal = folder.json("apply", code=1, account=author)
    assert (refusal["status_code"], refusal["error"]["details"][0]["file"]) == (403, f"{folder.path}/rules.yaml")
    assert "may not read the catalog" in folder.run("plan", code=1, account=server.agent)
    assert last_event(server) == before

    folder.write(rules=[]).run("apply", account=author)
    version = author.get(f"/skills/{mine}/versions/1.0.0")
    assert (version["status"], bool(version["review_requested_at"])) == ("dev", True)
    folder.write(overrides=[{"version": f"{mine}@1.0.0", "timeout_ms": 900}])
    assert "may not release skills" in folder.run("apply", code=1, account=author)
    folder.write(overrides=[], skills=[manifest(theirs, version="1.1.0")])
    assert f"is not a developer of {theirs}" in folder.run("apply", code=1, account=author)


def test_a_changed_draft_loses_its_approval_and_a_released_version_never_changes(server, folder):
    name = unique("skill")
    folder.write(skills=[manifest(name)]).run("apply")
    path = f"/skills/{name}/versions/1.0.0"
    approval = {"role": "security", "decision": "approve", "digest": server.admin.get(path)["digest"]}
    server.security.do("POST", f"{path}/reviews", approval)
    assert "whose reviews no longer count" in folder.write(skills=[manifest(name, title="Other")]).run("apply")
    assert server.admin.get(f"{path}/reviews")["results"] == []
    server.force(name)
    said = folder.write(skills=[manifest(name, title="Third")]).run("plan", code=1)
    assert f"1.0.0.skill.yaml:2: error: {name}@1.0.0 has been released" in said


def test_what_a_file_lacks_is_kept_and_named(server, folder):
    group, first, second = group_of(server), server.publish(), server.publish()
    folder.write(grants=[{"group": group, "call": [first, second]}]).run("apply")
    planned = folder.write(grants=[{"group": group, "call": [first]}]).json("plan")
    assert {"kind": "grants", "name": f"{group}: call {second}"} in planned["kept"]


def test_a_plan_marks_what_is_dangerous_or_missing(server, folder):
    name, new = server.publish(), unique("skill")
    folder.write(rules=[rule_for(name)], toolsets=[{"name": name, "read_only": True}]).run("apply")
    folder.write(rules=[rule_for(name, mode="observe")], toolsets=[{"name": name}])
    folder.write(rollouts=[{"skill": name, "gate": {"min_calls": 0}}])
    folder.write(skills=[manifest(new, execution=reading("https://unlisted.example/a"))])
    marked = [line[1:].strip() for line in folder.run("plan", code=2).splitlines() if line.startswith("!")]
    assert marked[:3] == [
        "It no longer protects anything.",
        "Its gate is looser, so a version needs less proof to be released.",
        "It now has versions that write, too.",
    ]
    assert any(line.startswith(f"{new}@1.0.0 cannot run here yet. https://unlisted.example") for line in marked), marked


def test_a_plan_shows_that_a_version_counts_as_imported_and_what_it_cannot_change(server, folder):
    version = f"{(name := unique('skill'))}@1.0.0"
    plain = folder.write(skills=[manifest(name)]).json("plan", code=2)["id"]
    assert "other changes" in folder.write(versions=[{"version": version, "imported": True}]).run(
        "apply", "--plan", plain, code=1
    )
    assert "It counts as imported" in folder.run("apply")
    assert f"read only for a new or changed manifest: {version}." in folder.write(versions=[]).run("plan")
    server.force(name, status="inactive")
    assert f"inactive or rejected here, and stay so: {version}." in folder.run("plan")


def test_a_range_must_be_for_a_step_and_a_plan_says_when_nothing_matches_it(server, folder):
    called, name = server.publish(), unique("flow")
    folder.write(skills=[manifest(name, execution=flow(step(called)))])

    def plan(ranges, code):
        return folder.write(versions=[{"version": f"{name}@1.0.0", "ranges": ranges}]).run("plan", code=code)

    assert re.search(r"versions.yaml:\d+.*has no step that calls typo", plan({"typo": "^1.0.0"}, 1))
    for wrong in ("abc", "1 - ^2", ">= 1.0.0"):
        assert re.search(r"versions.yaml:\d+.*is not a range of versions", plan({called: wrong}, 1))
    assert "no version here matches" in plan({called: "^9.0.0"}, 2)
    assert "no version here matches" not in plan({called: "^1.0.0"}, 2)


def test_a_providers_variable_must_be_in_its_destinations_entry(server, folder):
    origin = f"https://{unique('id').replace('_', '')}.example"
    urls = {name: f"{origin}/{name}" for name in ("authorize_url", "token_url")}
    provider = {"name": unique("provider"), "origins": [origin], "client_id": "id", **urls}
    folder.write(destinations=[{"origin": origin}], providers=[provider]).run("apply")
    folder.write(providers=[provider | {"client_secret_source": "env:ID_SECRET"}])
    assert f"{origin} does not list ID_SECRET" in folder.run("plan", code=1)
    assert "client secret that is stored with it is deleted" in folder.write(
        destinations=[{"origin": origin, "env": ["ID_SECRET"]}]
    ).run("apply")
    assert "does not list ID_SECRET" in folder.write(destinations=[{"origin": origin}]).run("plan", code=1)


def test_files_as_people_save_them_give_the_same_plan(server, folder):
    name = unique("skill")
    schema, text = '{"type": "object"}', f"name: {name}\nversion: 1.0.0\ndescription: 天气\ninput_schema: {{}}\n"
    folder.put("skills/a.yaml", text.format(schema))
    folder.write(toolsets=f"toolsets:\n- name: {name}\n  skills: [{name}]\n")
    clean = folder.json("plan", code=2)
    (folder.path / "toolsets.yaml").unlink()
    folder.put("Toolsets.YML", codecs.BOM_UTF8 + f"- name: {name}\r\n  tags:\r\n  skills:\r\n    - {name}\r\n".encode())
    folder.put("skills/a.yaml", text.format(r"schemas\in.json").encode("utf-16"))
    folder.put("skills/copy.yaml", text.format(schema))
    for path in ("skills/schemas/in.json", "skills/._a.yaml", ".github/ci.yaml", "README.md"):
        folder.put(path, schema)
    assert folder.json("plan", code=2) == clean


@pytest.mark.parametrize(
    ("path", "text", "line", "says"),
    [
        ("toolsets.yaml", "toolsets:\n- name: a\n  tag: [b]\n", 3, "tags"),
        (
            "toolsets.yaml",
            "toolsets:\n- name: a\n  skills:\n  - calculate\n  - calculat\n",
            5,
            "Did you mean calculate",
        ),
        ("toolsets.yaml", "toolsets:\n- name: a\n- name: a\n", 3, "repeated"),
        ("toolsets.yaml", "", 1, "no list of toolsets"),
        ("toolset.yaml", "toolsets: []\n", 1, "Name it toolsets.yaml"),
        ("rules.yaml.txt", "rules: []\n", 1, "Name it rules.yaml"),
        ("rules.yaml", "rules:\n- name: a\n  effect: deny\n  when: input.a >\n", 4, "when"),
        ("rules.yaml", "rules:\n<<<<<<< HEAD\n- name: a\n", 2, "not valid YAML"),
        ("detectors.yaml", "detectors:\n- name: a\n  pattern: (\n", 3, "pattern"),
        ("destinations.yaml", "destinations:\n- origin: stdio:files\n", 2, "skillward allow stdio:files"),
        ("destinations.yaml", "- origin: https://a.example\n- origin: https://A.example/\n", 2, "repeated"),
        ("providers.yaml", "providers:\n- name: a\n  client_secret: hunter2\n", 3, "must not be in a file"),
        ("versions.yaml", "versions:\n- version: a@1.0.0\n  imported: true\n", 2, "No manifest in the folder"),
        ("grants.yaml", "grants:\n- group: Agent\n", 2, "Did you mean agent?"),
        ("rollouts.yaml", "rollouts:\n- skill: calculate\n  gate:\n    hold: 2 hours\n", 4, "such as 2h"),
        ("rollouts.yaml", "rollouts:\n- skill: calculate\n  staging_ratio: 20\n", 3, "at most 1"),
        ("rollouts.yaml", "rollouts:\n- skill: calculate\n  traffic_ratio: 1\n", 3, "traffic_ratio"),
        ("overrides.yaml", "overrides:\n- version: calculate@9.0.0\n  timeout_ms: 900\n", 2, "no version"),
        (
            "skills/a.yaml",
            "name: a\nversion: 1.0.0\ndescription: A.\ninput_schema: ../../x.json\n",
            4,
            "not in the folder",
        ),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(folder, path, text, line, says):
    folder.put(path, text)
    said = folder.run("plan", code=1)
    assert (f"{folder.path}/{path}:{line}: error" in said, says in said, "hunter2" in said) == (True, True, False), said


def test_plan_never_exits_with_2_on_an_error(server, folder):
    assert "holds no YAML file" in folder.run("plan", code=1)
    assert "No such option" in folder.run("plan", "--prun", code=1)
    assert "does not exist" in Checkout(server, folder.path / "absent").run("plan", code=1)
    folder.write(rules=[])
    env = {"SKILLWARD_URL": server.url, "SKILLWARD_KEY": server.admin.key, "SKILLWARD_MAX_DOCUMENT_BYTES": "5"}
    done = skillward("plan", folder.path, env=env)
    assert (done.returncode, "limit of 5 bytes" in done.stderr) == (1, True)
