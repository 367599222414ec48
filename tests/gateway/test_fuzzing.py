"""Schemathesis on the OpenAPI document: no request gets a crash, or a reply that the document denies."""

import os
import re
import subprocess

import pytest

from tests.harness.workflows import reader

pytestmark = pytest.mark.slow

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.skipif("SCHEMATHESIS" not in os.environ, reason="Run: make fuzz")
def test_generated_requests_get_only_replies_that_the_document_describes(own_server, upstream, tmp_path):
    server = own_server()
    name = reader(server, upstream).name
    server.grant(name, server.admin)
    # Half the requests name things that exist, to get past the 404.
    for_real = f"""
        [dictionaries]
        names = {{values = ["{name}", "{server.agent.name}"]}}
        versions = {{values = ["1.0.0"]}}
        [parameters]
        "path.name" = {{dictionary = "names", probability = 0.7}}
        "path.version" = {{dictionary = "versions", probability = 0.7}}
        "query.wait" = 0
    """
    (tmp_path / "schemathesis.toml").write_text(for_real)
    command = [os.environ["SCHEMATHESIS"], "run", f"{server.url}/api/schema", "--checks", CHECKS]
    command += ["--header", f"Authorization: Bearer {server.admin.key}", "--phases", "fuzzing", "--seed", "1"]
    command += ["--max-examples", "12", "--generation-database", "none"]
    # With these, the server could be sent to whatever host a generated URL names.
    command += ["--exclude-name", "POST /api/v1/imports", "--exclude-name", "POST /api/v1/destinations"]
    done = subprocess.run(
        [*command, "--no-shrink", "--no-color"], cwd=tmp_path, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr
    assert int(re.search(r"Tested: (\d+)", done.stdout)[1]) > 80
    assert "Traceback" not in server.deployment.logs()
