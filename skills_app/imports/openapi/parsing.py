"""Parses the files of an OpenAPI document, and says what a file is if it is something else."""

import re
from dataclasses import replace
from typing import Any

from skills_app.errors import Code, SkillwardError
from skills_app.limits import Limits
from skills_app.manifests.documents import SourceFile, read_value
from skills_app.messages import msg

ApiObject = dict[str, Any]

METHODS = ("get", "post", "put", "patch", "delete", "head", "options", "trace", "query")
_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|meta|script|form|div|title)", re.IGNORECASE)
_SIGN_IN_PAGE = re.compile(rb"type=[\"']?password|<title>[^<]{0,100}\b(log|sign)[ -]?(in|on)\b", re.IGNORECASE)
# This is how Swagger UI, Redoc and Scalar are told where the document is.
_DOCUMENT_IN_PAGE = re.compile(rb"""(?:\burl["']?: ?|(?:spec|data)-url=)["']([\w:/.%~-]{1,200})["']""")
_TYPES = {
    *("object", "array", "string", "integer", "number", "boolean", "null", "file"),
    *("apiKey", "http", "basic", "oauth2", "openIdConnect", "mutualTLS"),
}
_DISTINCTIVE_KEYS = {"$ref", "allOf", "anyOf", "oneOf", "enum", "const", "in", "schema", "operationId", "responses"}
_DESCRIPTIVE_KEYS = {
    *("description", "summary", "title", "version", "contact", "license", "termsOfService", "externalDocs", "tags"),
    *("required", "nullable", "format", "pattern", "deprecated", "readOnly", "writeOnly", "example", "examples"),
    *("additionalProperties", "discriminator", "security", "servers", "url", "$schema", "$id"),
}


def mapping(value: Any) -> ApiObject:
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def parse_file(file: SourceFile, limits: Limits) -> Any:
    if _HTML.match(file.content):
        raise _web_page(file.content)
    # A schema may start a dozen levels down in a document, and then nest as deeply as a manifest's schema.
    return read_value(file, replace(limits, manifest_bytes=limits.document_bytes, nesting=2 * limits.nesting))


def is_document(value: Any) -> bool:
    root = mapping(value)
    return str(root.get("swagger")).startswith("2") or str(root.get("openapi")).startswith("3")


def is_openapi_object(node: Any) -> bool:
    """Returns whether the node is an OpenAPI object, or a list or a map that holds nothing else."""
    if isinstance(node, list):
        return all(map(is_openapi_object, node))
    if not isinstance(node, dict):
        return isinstance(node, bool)
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    if not _DISTINCTIVE_KEYS.isdisjoint(node) or not _TYPES.isdisjoint(map(str, kinds)):
        return True
    is_example = "summary" in node and "value" in node
    others = (value for key, value in node.items() if key not in _DESCRIPTIVE_KEYS and not key.startswith("x-"))
    return is_example or all(map(is_openapi_object, others))


def parse_document(file: SourceFile, limits: Limits) -> ApiObject:
    if not file.content.strip():
        raise bad_document(msg("The file is empty."), msg("Send the text of the description itself, as JSON or YAML."))
    if not is_document(root := parse_file(file, limits)):
        cause = msg("The document is neither OpenAPI 3 nor Swagger 2.0: it has no such openapi or swagger key.")
        raise bad_document(cause, msg("Send the text of the description itself, as JSON or YAML."))
    return mapping(root)


def bad_document(cause: str, suggestion: str) -> SkillwardError:
    return SkillwardError(Code.MANIFEST_INVALID, cause, suggestion, details=[{"path": "/document", "message": cause}])


def _web_page(content: bytes) -> SkillwardError:
    if _SIGN_IN_PAGE.search(content):
        cause = msg("This is a sign-in page in HTML, and not an OpenAPI document.")
        return bad_document(cause, msg("Sign in with a browser, download the document, and import the file."))
    cause = msg("This is a web page in HTML, and not an OpenAPI document.")
    if named := _DOCUMENT_IN_PAGE.search(content):
        return bad_document(cause, msg("The page names {url}. Import that instead.", url=named[1].decode()))
    return bad_document(cause, msg("Import the JSON or YAML itself, which is often at /openapi.json."))
