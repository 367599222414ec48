"""Turns an author's skills into HTTP skills with the same contracts, and serves sample data as their upstream."""

import asyncio
import random
from typing import Any

from aiohttp import web
from semantic_version import Version

from skills_app.limits import Limits
from skills_app.manifests.composition import simulated_output
from skills_app.manifests.manifest import Manifest
from skills_app.toolchain.file_sets import FileSet
from skills_app.toolchain.files import LocalManifest

# The circuit breaker must stay closed, so that callers see exactly the requested failure rate.
_NEVER_OPENS = {"failures": 1_000_000, "consecutive": 1_000_000}


class Fakes:
    def __init__(
        self, loaded: list[LocalManifest], limits: Limits, latency_ms: tuple[int, int], failure_rate: float, seed: int
    ) -> None:
        self._files, self._limits = FileSet(loaded), limits
        manifests = {self._files.with_inherited(local.manifest) for local in loaded if local.manifest}
        # Each skill's versions are in ascending order, which is the order in which they must be released.
        self.manifests = sorted(manifests, key=lambda manifest: (manifest.name, Version(manifest.version)))
        self._latency_ms, self._failure_rate, self._random = latency_ms, failure_rate, random.Random(seed)

    def _output(self, manifest: Manifest, given: Any) -> Any:
        return simulated_output(manifest, given, self._files.find, self._limits.workflow_levels)

    def without_valid_data(self) -> list[Manifest]:
        return [
            m for m in self.manifests if m.output_schema and not m.output_schema.validator.is_valid(self._output(m, {}))
        ]

    def documents(self, origin: str) -> list[dict[str, Any]]:
        return [_as_http(manifest, f"{origin}/{index}") for index, manifest in enumerate(self.manifests)]

    def upstream(self) -> web.Application:
        app = web.Application(client_max_size=2 * self._limits.input_bytes)
        app.router.add_post("/{index:[0-9]+}", self._answer)
        return app

    async def _answer(self, request: web.Request) -> web.Response:
        manifest, given = self.manifests[int(request.match_info["index"])], await request.json()
        fails, seconds = self._random.random() < self._failure_rate, self._random.uniform(*self._latency_ms) / 1000
        await asyncio.sleep(seconds)
        if fails:
            return web.json_response({"message": "This failure was asked for with --failure-rate."}, status=503)
        return web.json_response(self._output(manifest, given))


def _as_http(manifest: Manifest, endpoint: str) -> dict[str, Any]:
    execution = {key: getattr(manifest.execution, key) for key in ("side_effects", "idempotent", "timeout_ms")}
    kept = {key: value for key, value in manifest.document.items() if key not in ("dependencies", "response")}
    return kept | {
        # Sample data need not suit the input, so it could break a guarantee.
        "contract": {key: value for key, value in kept["contract"].items() if key != "guarantees"},
        "security_requirements": [{"user_consent": scope} for scope in manifest.consents],
        "execution": execution | {"method": "http_post", "endpoint": endpoint, "circuit_breaker": _NEVER_OPENS},
    }
