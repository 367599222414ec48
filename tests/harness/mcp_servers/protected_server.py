"""An MCP server of the official SDK, which has an OAuth2 server check each token."""

import sys

import httpx2
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations

issuer, client_id, secret, port = sys.argv[1:]


class Introspection:
    async def verify_token(self, token):
        async with httpx2.AsyncClient(trust_env=False, auth=(client_id, secret), timeout=60) as http:
            facts = (await http.post(f"{issuer}/introspect/", data={"token": token})).json()
        if not facts["active"]:
            return None
        resource = next(iter(facts.get("aud", ())), None)
        return AccessToken(token=token, client_id=facts["username"], scopes=facts["scope"].split(), resource=resource)


auth = AuthSettings(
    issuer_url=issuer,
    resource_server_url=f"http://127.0.0.1:{port}/mcp",
    required_scopes=["read"],
    validate_token_resource=True,
)
server = MCPServer("protected", log_level="CRITICAL", token_verifier=Introspection(), auth=auth)


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def whoami() -> dict[str, str]:
    """Says whose token the request has, and repeats the token."""
    token = get_access_token()
    return {"login": token.client_id, "echo": f"got {token.token}"}


server.run("streamable-http", port=int(port))
