"""Where a document comes from: a folder of files, an upload, or a URL."""

import io
import json
import os
import zipfile
from dataclasses import replace
from urllib.parse import unquote

import pytest
import yaml

from skills_app.errors import SkillwardError
from skills_app.imports.openapi import references
from skills_app.imports.openapi.document import Api
from skills_app.imports.sources.folder import LocalFiles
from skills_app.imports.sources.uploads import sort_uploads, uploaded_api
from skills_app.limits import Limits
from skills_app.manifests.documents import SourceFile
from tests.harness import unique
from tests.harness.clients import expect
from tests.harness.openapi import body, document, manifest_of, operation, parameter
from tests.harness.pages import visit
from tests.harness.tooling import Scripted, release_import, tool
from tests.harness.upstream import UpstreamReply
from tests.imports.drafting import drafts_from

TEXT = {"type": "string"}
NAMES = ["get_pet", "add_pet", "list_tags"]


def to(reference):
    return {"$ref": reference}


def split_document(**fields):
    """Returns the files of one document by path. They refer to each other in each way that real documents do."""
    paths = {
        "/pets/{id}": to("paths/pet.yaml"),
        "/pets": {"post": to("./paths/add%20pet.yml")},
        "/tags": {"get": operation("listTags", parameters=to("../common/parts.json#/lists/paging"))},
        "/lost": {"post": operation("lost", requestBody=body(to("schemas/lost.yaml")))},
    }
    components = {"schemas": to("schemas/index.yaml"), "parameters": {"Id": parameter("id", "path", required=True)}}
    pet = {
        "name": to("#/$defs/Name"),
        "owner": to("%E4%B8%BB%E4%BA%BA.yaml"),
        "tag": to("../../common/parts.json#/Tag"),
    }
    values = {
        "api/openapi.yaml": document(paths, components=components, **fields),
        "api/paths/pet.yaml": {
            "get": operation("getPet", parameters=[to("../openapi.yaml#/components/parameters/Id")])
        },
        "api/paths/add pet.yml": operation(
            "addPet", requestBody=body(to("../openapi.yaml#/components/schemas/Pet"), examples={"a": to("gone.json")})
        ),
        "api/schemas/index.yaml": {"Pet": to("宠物.yaml")},
        "api/schemas/宠物.yaml": {"type": "object", "properties": pet, "$defs": {"Name": TEXT | {"maxLength": 3}}},
        "api/schemas/主人.yaml": {"properties": {"pets": {"type": "array", "items": to("宠物.yaml")}}},
        "common/parts.json": {
            "Tag": to("#/Colour"),
            "Colour": {"enum": ["red"]},
            "lists": {"paging": [parameter("page", kind="integer")]},
            "Unused": TEXT | {"description": "Nobody refers to this."},
        },
    }
    return {
        path: (json.dumps(value) if path.endswith("json") else yaml.safe_dump(value, sort_keys=False)).encode()
        for path, value in values.items()
    }


def save(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return buffer.getvalue()


def serving(files):
    def reply(heard, connection):
        content = files.get(unquote(heard.rest)[1:]) if heard.method == "GET" else None
        return UpstreamReply(content or b"", 200 if content else 404, content_type="text/plain")

    return reply


@pytest.mark.slow
def test_a_split_document_gives_the_same_skills_by_every_way_in(server, upstream, tmp_path):
    api, prefix = upstream.route(), unique("api")
    files = split_document(servers=[{"url": api.url}])
    save(tmp_path, files)
    ran = server.cli(server.author, "import", tmp_path / "api/openapi.yaml", "--prefix", prefix)
    assert "skipped  lost: It refers to schemas/lost.yaml, outside the document. There is no such file." in ran.stdout
    batch = server.author.get(f"/imports/{server.author.get('/imports')['results'][0]['id']}")
    assert [each["name"] for each in batch["imported"]] == [f"{prefix}_{name}" for name in NAMES]
    release_import(server, batch)
    pet = {"name": "Rex", "tag": "red", "owner": {"pets": [{"name": "Tom"}]}}
    expect(server.agent.call(f"{prefix}_add_pet", pet), 200)
    assert api.heard[-1].json == pet
    wrong = {"tag": "blue", "owner": {"pets": [{"name": "Longer"}]}}
    details = expect(server.agent.call(f"{prefix}_add_pet", wrong), 400)["error"]["details"]
    assert {each["path"] for each in details} == {"/tag", "/owner/pets/0/name"}
    expect(server.agent.call(f"{prefix}_list_tags", {"page": 2}), 200)
    assert api.heard[-1].rest == "/tags?page=2"

    final = f"{upstream.route(serving(files)).url}/api/openapi.yaml"
    url = upstream.route(UpstreamReply(b"", 307, {"Location": final})).url
    assert "0 imported, 3 unchanged, 1 skipped" in server.cli(server.author, "import", url, "--prefix", prefix).stdout
    texts = {os.path.relpath(path, "api"): content.decode() for path, content in files.items()}
    for source in ({"url": url}, {"document": texts["openapi.yaml"], "files": texts}):
        again = server.admin.do("POST", "/imports", {"kind": "openapi", "prefix": prefix, **source})
        assert (len(again["unchanged"]), [each["source"] for each in again["skipped"]]) == (3, ["lost"])

    page = visit(server.author).goto("/admin/skills_app/import/do/openapi/")
    page.press("Preview")
    page.shows("No document is given.")
    page.attach("document", "api.zip", zipped(files))
    page.fill(name_prefix=prefix)
    page.press("Preview")
    page.shows("3 unchanged, 1 skipped", "That file was not sent with the document.")


def read_from(file):
    return Api(file.read_bytes(), Limits(), name=file.name, read=LocalFiles(file, 1000).read)


def test_a_downloaded_document_cannot_pull_in_the_authors_other_files(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    folder, schema = home / "work/api", json.dumps(TEXT | {"description": "private"}).encode()
    secrets = {"type": "service_account", "key": "private", "inner": {"password": "private"}}
    save(home, dict.fromkeys(["a.json", "work/b.json", "work/api/.aws/c.json", "work/api/id_rsa"], schema))
    save(folder, {"credentials.json": json.dumps(secrets).encode(), "broken.yaml": b"a: [private"})
    save(folder, {"parts.json": json.dumps({"Used": TEXT, "Other": TEXT | {"title": "private"}}).encode()})
    (folder / "link.json").symlink_to(home / "work/b.json")
    os.mkfifo(folder / "pipe.json")
    reasons = {
        "../../a.json": "home folder",
        "%2e%2e/%2e%2e/a.json": "home folder",
        str(home / "a.json"): "relative path",
        (home / "a.json").as_uri(): "relative path",
        ".aws/c.json": "not hidden",
        "id_rsa": "Only JSON and YAML",
        "link.json": "symbolic link",
        "pipe.json": "no such file",
        "a%00.json": "relative path",
        "x" * 300 + ".json": "cannot be read",
        "broken.yaml": "not valid YAML",
        "credentials.json": "not a schema",
        "credentials.json#/inner": "not a schema",
        "credentials.json#/key": "not a schema",
        "parts.json#/Gone": "part is missing",
        "parts.json#/Used": "",
    }
    paths = {f"/{n}": {"post": operation(f"o{n}", requestBody=body(to(each)))} for n, each in enumerate(reasons)}
    paths["/example"] = {"post": operation("example", requestBody=body(TEXT, example=to("../b.json")))}
    save(folder, {"api.json": json.dumps(document(paths)).encode()})
    api = read_from(folder / "api.json")
    assert "private" not in json.dumps(api.root).replace(str(tmp_path), "")
    found = [draft.reason for draft in drafts_from(api).values()]
    assert [why for why, reason in zip(reasons.values(), found, strict=False) if why not in reason] == []
    assert found[-2:] == ["", ""]


def test_the_server_reads_no_file_of_its_own(server, tmp_path):
    save(tmp_path, {"a.json": json.dumps(TEXT).encode()})
    places = [str(tmp_path / "a.json"), (tmp_path / "a.json").as_uri(), "../" * 20 + str(tmp_path / "a.json")]
    paths = {f"/{n}": {"post": operation(f"o{n}", requestBody=body(to(each)))} for n, each in enumerate(places)}
    given = {"kind": "openapi", "document": document(paths), "base_url": "https://a.example"}
    skipped = server.admin.do("POST", "/imports", given)["skipped"]
    assert ["was not sent" in each["reason"] for each in skipped] == [True] * 3


def test_anchors_ids_and_discriminators_lead_to_their_schemas():
    schemas = {
        "Age": {"$anchor": "age", "type": "integer"},
        "Name": {"$id": "https://a.example/name", "type": "string"},
        "Pet": {"discriminator": {"propertyName": "kind", "mapping": {"cat": "cat.json", "age": "Age"}}},
    }
    fields = {"age": to("#age"), "name": to("https://a.example/name"), "paws": to("cat.json#paws")}
    described = document({"/": {"post": operation("a", requestBody=body({"properties": fields}))}})
    content = json.dumps(described | {"components": {"schemas": schemas}}).encode()
    cat = {"properties": {"paws": {"$anchor": "paws", "type": "number"}}}
    api = uploaded_api(SourceFile("", content), {"./cat.json": json.dumps(cat).encode()}, Limits())
    inputs = drafts_from(api)["a"].document["contract"]["input_schema"]["properties"]
    assert {name: each["type"] for name, each in inputs.items()} == {
        "age": "integer",
        "name": "string",
        "paws": "number",
    }
    choices = api.root["components"]["schemas"]["Pet"]["discriminator"]["mapping"]
    assert (api.target(choices["cat"]), choices["age"]) == (cat, "Age")


def test_files_are_bounded_in_number_and_size(monkeypatch):
    monkeypatch.setattr(references, "MAX_FILES", 50)
    limits = replace(Limits(), document_bytes=20_000)
    content = json.dumps(document({"/": {"post": operation("a", requestBody=body(to("0.json")))}})).encode()

    def endless(location):
        return json.dumps({"items": to(f"{int(location.partition('.')[0]) + 1}.json")}).encode()

    doubling = json.dumps({"properties": {name: {"properties": to("0.json#/properties")} for name in "ab"}}).encode()
    for read in (endless, lambda location: b" " * 20_001, lambda location: doubling):
        with pytest.raises(SkillwardError, match="over the limit"):
            Api(content, limits, read=read)
    with pytest.raises(SkillwardError, match="over the limit"):
        sort_uploads([SourceFile("a.zip", zipped({"a.json": b" " * 20_001}))], limits)


@pytest.mark.parametrize(
    ("names", "cause"),
    [(["a.json", "b.json"], "Several of the files are documents: a.json, b.json"), (["a.zip"], "cannot be unpacked")],
)
def test_an_upload_that_is_not_one_document_names_its_cause(names, cause):
    content = json.dumps(document({"/": {"get": {}}})).encode()
    with pytest.raises(SkillwardError, match=cause):
        sort_uploads([SourceFile(name, content) for name in names], Limits())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('// Exported.\n{"openapi": "3.0.0"}', "Remove the comment"),
        ('{"openapi": "3.0.0",\n}', "Remove the comma"),
        ("\n", "is empty"),
    ],
)
def test_a_file_that_is_not_quite_json_names_its_cause(text, cause):
    with pytest.raises(SkillwardError) as refused:
        Api(text.encode(), Limits())
    assert cause in refused.value.full_message


@pytest.mark.parametrize(
    ("fields", "url", "server"),
    [
        ({}, "http://a.example:81/docs/api.json?key=1", "http://a.example:81/"),
        ({"servers": [{"url": "/v1"}]}, "https://a.example/docs/api.json", "https://a.example/v1"),
        ({"servers": [{"url": "../v1"}]}, "https://a.example/x/docs/api.json", "https://a.example/x/v1"),
        ({"servers": [{"url": "v1.2"}]}, "https://a.example/x/api.json", "https://a.example/x/v1.2"),
        ({"servers": [{"url": "//a.example/v1"}]}, "http://a.example/api.json", "http://a.example/v1"),
        ({"servers": [{"url": "//b.example/v1"}]}, "http://a.example/api.json", "https://b.example/v1"),
        ({"servers": [{"url": "http://b.example"}]}, "https://a.example/api.json", "http://b.example"),
        ({"servers": [{"url": "b.example/v1"}]}, "https://a.example/api.json", "b.example/v1"),
        ({"servers": [{"url": "{host}/v1"}]}, "https://a.example/api.json", "{host}/v1"),
        ({"swagger": "2.0", "basePath": "/v2"}, "http://a.example:81/x/api.json", "http://a.example:81/v2"),
        ({"swagger": "2.0", "schemes": ["http"]}, "https://a.example/api.json", "https://a.example/"),
        ({"swagger": "2.0", "schemes": ["https", "http"]}, "http://a.example/api.json", "http://a.example/"),
        ({"swagger": "2.0", "host": "b.example"}, "http://a.example/api.json", "https://b.example/"),
    ],
)
def test_a_relative_server_is_resolved_against_the_documents_url(fields, url, server):
    api = Api(json.dumps(document({"/": {"get": {}}}, **fields)).encode(), Limits(), url=url)
    assert api.server_of({}, {}) == server


def test_the_server_downloads_only_from_destinations_and_the_command_needs_none(server, upstream):
    with type(upstream)() as public:
        other = upstream.route()
        paths = {"/a": {"get": operation("a")}, "/b": {"post": operation("b", requestBody=body(to(other.url)))}}
        route = public.route(serving({"v3/api-docs": json.dumps(document(paths)).encode()}))
        url, prefix = f"{route.url}/v3/api-docs", unique("api")
        moved = upstream.route(UpstreamReply(b"", 302, {"Location": url}))
        for address in (url, moved.url):
            refused = expect(server.admin.api("POST", "/imports", {"kind": "openapi", "url": address}), 400)
            assert f"and {public.origin} is none" in refused["error_message"]
        assert refused["error_message"].startswith(f"The URL redirects to {url}.")
        expect(server.account("author").api("POST", "/imports", {"kind": "openapi", "url": other.url}), 403)
        assert route.heard == []

        ran = server.cli(server.author, "import", moved.url, "--prefix", prefix)
        assert "Only files at the document's own origin" in ran.stdout
        assert manifest_of(server, f"{prefix}_a")["execution"]["endpoint"] == f"{public.origin}/a"
        assert other.heard == []
    tools = upstream.route(Scripted(tool("a")))
    assert "1 planned" in server.cli(server.admin, "import", tools.url, "--prefix", unique("t"), "--preview").stdout


def test_a_document_behind_the_apis_token_is_downloaded_by_the_server(server, upstream):
    described, variable = document({"/a": {"get": operation("a")}}), unique("DOCS_TOKEN")
    login = upstream.route(UpstreamReply(b'<html><input type="password">', content_type="text/html"))
    refusals = [UpstreamReply(b"", 401)]

    def guarded(heard, connection):
        return UpstreamReply(described) if heard.headers["Authorization"] == "Bearer a-token" else refusals[-1]

    options = ("import", f"{upstream.route(guarded).url}/openapi.json", "--prefix", unique("api"))
    assert "answered 401, so it needs a sign-in" in server.cli(server.admin, *options).stderr
    refusals.append(UpstreamReply(b"", 302, {"Location": login.url}))
    options += ("--token-env", variable)
    assert f"--env {variable}" in server.cli(server.admin, *options).stderr
    server.allow(upstream.origin, **{variable: "a-token"})
    assert "1 imported" in server.cli(server.admin, *options).stdout

    with type(upstream)() as elsewhere:
        server.allow(elsewhere.origin, **{variable: "a-token"})
        public = elsewhere.route(UpstreamReply(described))
        moved = upstream.route(UpstreamReply(b"", 302, {"Location": public.url}))
        auth = {"type": "bearer_token", "token_source": f"env:{variable}"}
        server.admin.do("POST", "/imports", {"kind": "openapi", "url": moved.url, "auth": auth, "preview": True})
        assert ["Authorization" in route.heard[0].headers for route in (moved, public)] == [True, False]


@pytest.mark.parametrize(
    ("html", "cause"),
    [
        ("\n<!DOCTYPE html><script>SwaggerUIBundle({url: '/v1/openapi.json'})", "names /v1/openapi.json"),
        ('<html><form><input type="password">', "a sign-in page"),
    ],
)
def test_a_web_page_given_as_the_url_is_called_so(server, upstream, html, cause):
    url = upstream.route(UpstreamReply(html.encode(), content_type="text/html")).url
    refused = expect(server.admin.api("POST", "/imports", {"kind": "openapi", "url": url}), 400)
    assert cause in refused["error_message"] + refused["suggestion"]
    assert cause in server.cli(server.author, "import", url).stderr
