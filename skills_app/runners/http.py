from typing import Any, TypeGuard

from django.conf import settings

from skills_app.infra import large_payloads
from skills_app.infra.outbound import HttpReply
from skills_app.manifests.encoding import with_query
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.placement import place_input
from skills_app.runners.base import AttemptError, BeforeSend, Job, Pools
from skills_app.runners.credentials import credential_provider
from skills_app.runners.http_replies import failure_status, note_lost_body, read_reply
from skills_app.runners.targets import DestinationAccess, resolve_execution
from skills_app.runners.timing import Attempt, timed_attempt


class HttpRunner:
    def __init__(self, manifest: Manifest, job: Job, access: DestinationAccess) -> None:
        self._manifest, self._job = manifest, job
        self._placement = place_input(manifest, job.input, job.context)
        self._target, token_url = resolve_execution(manifest.execution, access)
        self._auth = credential_provider(
            manifest.execution.auth, self._target, token_url, job.credentials, job.connection
        )
        # For a write that cannot be repeated, the status and headers of a reply whose body may still be on its way.
        self._head: HttpReply | None = None

    async def run(self, pools: Pools, before_send: BeforeSend) -> Any:
        manifest, execution = self._manifest, self._manifest.execution
        self._head = None
        await self._auth.prepare()
        try:
            async with timed_attempt(execution.timeout_ms, None if execution.read_only else before_send) as attempt:
                reply = await self._exchange(pools, attempt)
                failed_with = await self._failure_status(reply, attempt)
                if failed_with == 401 and await self._auth.renew_after_401(
                    pools, attempt, is_repeatable=execution.repeatable
                ):
                    reply = await self._exchange(pools, attempt)
                    failed_with = await self._failure_status(reply, attempt)
        except AttemptError:
            if not self._write_succeeded(self._head):
                raise
            note_lost_body(self._head, manifest, self._job)
            return None
        if failed_with == 401 and (refusal := self._auth.final_401()):
            raise refusal
        return await large_payloads.parse(len(reply.body), read_reply, reply, failed_with, manifest, self._job)

    async def _failure_status(self, reply: HttpReply, attempt: Attempt) -> int | None:
        if not self._manifest.error_when:
            return failure_status(reply, self._manifest)
        with attempt.paused():
            return await large_payloads.parse(len(reply.body), failure_status, reply, self._manifest)

    def _write_succeeded(self, head: HttpReply | None) -> TypeGuard[HttpReply]:
        """Returns whether the status alone shows it. With `error_when`, only the body could tell."""
        return head is not None and not self._manifest.error_when and not failure_status(head, self._manifest)

    def _keep_head(self, head: HttpReply) -> None:
        self._head = head

    async def _exchange(self, pools: Pools, attempt: Attempt) -> HttpReply:
        headers = _with_credentials(self._headers(), await self._auth.headers(pools, attempt.seconds_to_connect()))
        await attempt.begin_sending()
        return await pools.outbound.request(
            self._manifest.execution.method.removeprefix("http_").upper(),
            self._url(),
            headers=headers,
            body=self._placement.body,
            ca_certificates=self._target.destination.ca_certificates,
            connect_seconds=attempt.seconds_to_connect(),
            max_bytes=settings.LIMITS.reply_bytes,
            when_connected=attempt.lease_check,
            when_answered=None if self._manifest.execution.repeatable else self._keep_head,
            credentials=self._job.credentials.values,
        )

    def _headers(self) -> dict[str, str]:
        defaults = {"Accept": "application/json, */*;q=0.8", "Content-Type": self._placement.content_type}
        defaults |= self._job.trace_headers
        from_manifest = {name.lower() for name in self._placement.headers}
        return {
            **{name: value for name, value in defaults.items() if value and name.lower() not in from_manifest},
            **self._placement.headers,
            "X-Skill-Context-ID": str(self._job.context["context_id"]),
            "Idempotency-Key": str(self._job.context["call_id"]),
        }

    def _url(self) -> str:
        url, query = self._target.url(self._placement.segments), self._placement.query
        if "?" in url:
            fixed = self._target.query_names
            query = {name: value for name, value in query.items() if name.casefold() not in fixed}
        return with_query(url, query | self._auth.query)


def _with_credentials(headers: dict[str, str], credentials: dict[str, str]) -> dict[str, str]:
    """A credential replaces a header of the same name, except that a request's cookies are joined in one header."""
    cookies = [value for each in (credentials, headers) for name, value in each.items() if name.lower() == "cookie"]
    if len(cookies) < 2:
        return headers | credentials
    others = {name: value for name, value in (headers | credentials).items() if name.lower() != "cookie"}
    return others | {"Cookie": "; ".join(cookies)}
