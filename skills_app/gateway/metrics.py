"""`GET /metrics`. It is served outside Django because Prometheus uses addresses that ALLOWED_HOSTS may not list."""

from starlette.requests import Request
from starlette.responses import Response

from policies.models import Account
from policies.roles import RolePermission
from skills_app.calls.checks.identity import authenticate
from skills_app.calls.runtime import current_runtime
from skills_app.gateway.requests import read_key
from skills_app.infra import clock
from skills_app.rights import require_permission


async def serve_metrics(request: Request) -> Response:
    runtime = current_runtime()
    identity = await authenticate(runtime, read_key(request))
    text = await runtime.database.run(_metrics_for, identity.caller.id)
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8", headers={"Cache-Control": "no-store"})


def _metrics_for(account_id: int) -> bytes:
    from skills_app.metrics.prometheus import render_metrics

    require_permission(Account.objects.get(pk=account_id), RolePermission.READ_METRICS)
    return render_metrics(clock.now())
