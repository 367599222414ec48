"""The form that starts an import, in Chromium."""

import json

from tests.harness import unique
from tests.harness.browser import press, shows, snap
from tests.harness.openapi import body, document, operation
from tests.imports.drafting import replying
from tests.imports.test_sources import TEXT, save, to


def test_a_browser_sends_a_document_with_the_files_beside_it(server, browse, tmp_path):
    reply = {"properties": {"errcode": {"type": "integer"}, "errmsg": TEXT, "doc_token": TEXT}}
    paths = {
        "/docs": {"post": operation("add_doc_docs_post", responses=replying(to("reply.json")))},
        "/docs/{doc_token}": {"put": operation("edit", requestBody=body(to("lost.json")))},
        "/docs/{doc_token}/text": {"get": operation("read")},
    }
    save(tmp_path, {"reply.json": json.dumps(reply).encode(), "api.json": json.dumps(document(paths)).encode()})
    page = browse(server.author, at="/admin/skills_app/import/do/openapi/")
    page.set_input_files("[name=document]", [tmp_path / "reply.json", tmp_path / "api.json"])
    page.fill("[name=base_url]", "https://a.example")
    page.fill("[name=name_prefix]", unique("api"))
    assert page.get_by_label("Choose file to upload").first.input_value() == "reply.json, api.json"
    snap(page, "import-form")
    press(page, "Preview")
    shows(page, "2 new, 1 skipped", "counts as an error when", "are not masked: doc_token", "lost.json")
    snap(page, "import-preview")
