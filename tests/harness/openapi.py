"""Builds small OpenAPI documents, and imports them."""

import json

from tests.harness import unique
from tests.harness.tooling import release_import


def document(paths, **fields):
    return {"openapi": "3.0.3", "info": {"title": unique("API"), "version": "1"}, "paths": paths, **fields}


def operation(name, **fields):
    return {"operationId": name, "responses": {"200": {"description": "Done."}}, **fields}


def parameter(name, place="query", kind="string", **fields):
    return {"name": name, "in": place, "schema": {"type": kind}, **fields}


def body(schema, media_type="application/json", **media):
    return {"required": True, "content": {media_type: {"schema": schema, **media}}}


def import_document(server, described, base_url, prefix=None, account=None, **fields):
    given = {"kind": "openapi", "document": described if isinstance(described, str) else json.dumps(described)}
    given |= {"base_url": base_url, "prefix": unique("api") if prefix is None else prefix}
    return (account or server.author).do("POST", "/imports", given | fields)


def released(server, described, route):
    """Imports and releases a document, and returns the name of each skill by its operation's id."""
    batch = import_document(server, described, route.url)
    assert batch["skipped"] == []
    if batch["variables"]:
        server.allow(route.url.removesuffix(route.path), **{name: f"value-of-{name}" for name in batch["variables"]})
    release_import(server, batch)
    return {each["source"]: each["name"] for each in batch["imported"]}


def interrupted_grant(server, batch_id, agent):
    """Returns the id of a job of security's that stopped before it had granted anything."""
    for method in ("POST", "DELETE"):
        server.security.do(method, f"/imports/{batch_id}/grants", {"account": agent.name})
    job = server.security.get(f"/imports/{batch_id}/jobs")["results"][1]["id"]
    statement = "UPDATE skills_app_importjob SET processed = 0, seen_at = NULL, ended_at = NULL WHERE id = %s"
    server.deployment.sql(statement, job)
    return job


def manifest_of(server, name, version="1.0.0"):
    return server.admin.get(f"/skills/{name}/versions/{version}")["manifest"]
