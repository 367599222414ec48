"""The server that FastMCP makes from the upstream's OpenAPI document. It runs in FastMCP's own venv."""

import json
import os

import httpx2
from fastmcp import FastMCP

_client = httpx2.AsyncClient(base_url=os.environ["UPSTREAM"], limits=httpx2.Limits(max_connections=None))
app = FastMCP.from_openapi(json.loads(os.environ["DOCUMENT"]), _client).http_app(
    stateless_http=True, json_response=True
)
