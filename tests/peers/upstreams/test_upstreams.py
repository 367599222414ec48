"""Real APIs and MCP servers, imported as they describe themselves and then called as an agent would."""

import base64
import hashlib
import shutil
from pathlib import Path

import pytest
import requests

from tests.harness import unique
from tests.harness.clients import expect
from tests.harness.commands import done
from tests.harness.tooling import call_tool, import_tools, release_import, sdk_server, stdio
from tests.peers import NODE_MODULES, PEERS_PYTHON, needs

pytestmark = [pytest.mark.slow, needs(PEERS_PYTHON)]

HERE = Path(__file__).parent
FILESYSTEM_SERVER = NODE_MODULES / "@modelcontextprotocol/server-filesystem/dist/index.js"


def direct(url):
    with requests.Session() as http:
        http.trust_env = False
        return http.get(url)


def import_api(server, source, *options):
    """Imports and releases an API with the command line, and returns its prefix and the import."""
    done(server.cli(server.admin, "import", source, "--prefix", prefix := unique("api"), *options))
    batch = server.admin.get(f"/imports/{server.admin.get('/imports')['results'][0]['id']}")
    release_import(server, batch)
    return prefix, batch


def result_of(agent, name, arguments=None, **options):
    result = call_tool(agent, name, arguments, **options)
    assert not result["isError"], result
    return result


@pytest.fixture
def jupyter(tmp_path):
    """Yields the origin, the token and the root folder of a Jupyter Server."""
    (root := tmp_path / "root").mkdir()
    variables = [f"HOME={tmp_path}", f"JUPYTER_TOKEN={(token := unique('jupyter-token'))}"]
    options = ["--ip=127.0.0.1", f"--ServerApp.root_dir={root}", "--allow-root", "--no-browser", "--port"]
    with sdk_server(["env", *variables, PEERS_PYTHON, "-m", "jupyter_server", *options]) as origin:
        yield origin, token, root


def test_an_agent_makes_lists_renames_and_deletes_a_file_in_jupyter(server, jupyter):
    origin, token, root = jupyter
    server.allow(origin, JUPYTER_TOKEN=token)
    prefix, batch = import_api(server, f"{origin}/api/spec.yaml", "--token-env", "JUPYTER_TOKEN")
    assert batch["skipped"] == []

    def contents(method, path, **fields):
        return result_of(server.agent, f"{prefix}_{method}_api_contents_path", {"path": path, **fields})

    contents("put", "报告", type="directory")
    contents("put", "报告/a b.txt", type="file", format="text", content="你好")
    assert (root / "报告/a b.txt").read_text() == "你好"
    listing = contents("get", "报告")["structuredContent"]
    assert listing == direct(f"{origin}/api/contents/报告?token={token}").json()
    assert [each["path"] for each in listing["content"]] == ["报告/a b.txt"]
    assert [each["name"] for each in contents("get", "")["structuredContent"]["content"]] == ["报告"]
    contents("patch", "报告/a b.txt", body_path="报告/c.txt")
    assert [each.name for each in (root / "报告").glob("*.txt")] == ["c.txt"]
    contents("delete", "报告/c.txt")
    assert list((root / "报告").glob("*.txt")) == []


def test_a_fastapi_app_is_imported_by_its_url_and_works_as_it_does_directly(server):
    with sdk_server([PEERS_PYTHON, HERE / "tickets_app.py"]) as origin:
        server.allow(origin)
        prefix, _ = import_api(server, f"{origin}/openapi.json")
        create, listing, attach, badge = (
            f"{prefix}_{name}" for name in ("create_ticket", "list_tickets", "attach_files", "get_badge")
        )
        made = expect(server.agent.call(create, {"title": "team/a", "assignee": None}), 200)["data"]
        assert (made["given"], made["assignee"]) == (["assignee", "title"], None)
        assert "is already taken" in expect(server.agent.call(create, {"title": "team/a"}), 422)["error_message"]
        expect(server.agent.call(create, {"title": "team/b"}), 200)

        page = expect(server.agent.call(listing, {"ids": [1, 2], "page[size]": 1}), 200)
        assert page["data"] == direct(f"{origin}/tickets?ids=1&ids=2&page[size]=1").json()
        assert page["execution_metadata"]["response_headers"] == {"X-Total-Count": "2"}

        content = bytes(range(256))
        file = {"filename": "报告 1.bin", "media_type": "application/pdf", "base64": base64.b64encode(content).decode()}
        attached = expect(server.agent.call(attach, {"ticket_id": 1, "note": "两份", "files": [file, file]}), 200)
        part = ["报告 1.bin", "application/pdf", hashlib.sha256(content).hexdigest()]
        assert attached["data"] == {"ticket": 1, "note": "两份", "files": [part, part]}

        (image,) = (b for b in result_of(server.agent, badge, {"ticket_id": 1})["content"] if b["type"] == "image")
        assert base64.b64decode(image["data"]) == direct(f"{origin}/tickets/1/badge").content


@pytest.mark.parametrize(("transport", "path"), [("http", "/mcp"), ("sse", "/sse")])
def test_a_fastmcp_server_keeps_each_users_state_and_gives_its_errors_and_images(server, transport, path):
    with sdk_server([PEERS_PYTHON, HERE / "notes_server.py", transport]) as origin:
        server.allow(origin)
        prefix = import_tools(server, origin + path)

        def add(user, note):
            result = result_of(server.agent, f"{prefix}_add_note", {"text": note}, meta={"user-id": user})
            return result["structuredContent"]["result"]

        assert [add("ann", "a"), add("bo", "b"), add("ann", "c")] == [["a"], ["b"], ["a", "c"]]
        failed = call_tool(server.agent, f"{prefix}_find_note", {"number": 7})
        assert (failed["isError"], "There is no note 7." in failed["content"][0]["text"]) == (True, True)
        (image,) = result_of(server.agent, f"{prefix}_draw")["content"]
        assert (image["type"], base64.b64decode(image["data"])) == ("image", b"\x89PNG\r\n\x1a\n")


@needs(FILESYSTEM_SERVER)
def test_a_file_from_server_filesystem_reaches_the_model_once(server, tmp_path):
    endpoint = stdio(server, [shutil.which("node"), str(FILESYSTEM_SERVER), str(tmp_path)])
    prefix, path = import_tools(server, endpoint), str(tmp_path / "笔记.txt")
    written = "".join(f'Line {number} says "你好".\n' for number in range(1100))
    result_of(server.agent, f"{prefix}_write_file", {"path": path, "content": written})
    read = result_of(server.agent, f"{prefix}_read_text_file", {"path": path})
    assert read["content"] == [{"type": "text", "text": written}]
    missing = call_tool(server.agent, f"{prefix}_read_text_file", {"path": f"{path}.gone"})
    assert (missing["isError"], "ENOENT" in missing["content"][0]["text"]) == (True, True)
