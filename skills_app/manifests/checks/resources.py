"""Checks a resource's URI or URI template against its inputs."""

from collections.abc import Iterator

from skills_app.formats.mcp import SKILL_SCHEME
from skills_app.formats.uri_templates import template_of
from skills_app.manifests.documents import Document
from skills_app.manifests.findings import Finding
from skills_app.manifests.manifest import Manifest
from skills_app.messages import listed, msg
from skills_app.schemas.schema import properties_of, required_of


def uri_problem(text: str) -> str | None:
    """Returns why the text cannot be a resource's URI or URI template."""
    try:
        template_of(text)
    except ValueError as error:
        return msg("The URI cannot be used: {why}.", why=error.args[0])
    if text.lower().startswith(SKILL_SCHEME):
        return msg("URIs that begin with {scheme} are kept for packages.", scheme=SKILL_SCHEME)
    return None


def check_resource(at: Document, manifest: Manifest) -> Iterator[Finding]:
    """`at` is the manifest's `execution`."""
    execution, schema = manifest.execution, manifest.input_schema
    if problem := uri_problem(execution.resource):
        fix = msg("Write a URI, or a template such as notes://team/{{id}}.")
        yield at.finding("bad_endpoint", ("resource",), problem, fix)
        return
    variables = template_of(execution.resource).variables
    if differing := {each.name for each in variables} ^ set(properties_of(schema.at())):
        names = listed(sorted(differing))
        cause = msg("The inputs and the URI's variables differ in: {names}.", names=names)
        yield at.finding("bad_binding", ("resource",), cause, msg("Give input_schema one property for each variable."))
    elif optional := {each.name for each in variables if each.is_required} - set(required_of(schema.at(certain=True))):
        cause = msg("The URI cannot do without these inputs: {names}.", names=listed(sorted(optional)))
        yield at.finding("bad_binding", ("resource",), cause, msg("List them under required."))
    if "body" in execution.request:
        cause = msg("A resource takes no bindings under body.")
        yield at.finding("bad_binding", ("request", "body"), cause, msg("Remove it."))
