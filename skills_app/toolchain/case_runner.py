"""Runs test cases against a registered version, calling it through a server as an agent would."""

import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from skills_app.client import Client
from skills_app.client.http import route
from skills_app.errors import Code
from skills_app.formats.json_differences import ChangeKind, find_changes
from skills_app.formats.jsontext import to_json
from skills_app.formats.path_syntax import write_path
from skills_app.formats.tolerances import Tolerance
from skills_app.formats.word_changes import replaced_words
from skills_app.formats.words import words_of
from skills_app.manifests.manifest import Manifest
from skills_app.messages import shorten
from skills_app.schemas.redaction import MASK
from skills_app.stats.totals import broken_guarantees
from skills_app.toolchain.cases import Case

CaseStatus = Literal["passed", "failed", "skipped"]

# This is below a breaker's default threshold, so that a test does not make the skill unavailable to its users.
_MAX_SERVER_ERRORS = 3
# These errors do not depend on the input, so every remaining case would fail in the same way.
_SETUP_ERRORS = (
    *(Code.UNAUTHENTICATED, Code.FORBIDDEN, Code.CONSENT_REQUIRED, Code.CONNECTION_REQUIRED),
    *(Code.SKILL_NOT_FOUND, Code.NOT_CONFIGURED),
)
_RULE_ERRORS = (Code.POLICY_DENIED, Code.THROTTLED, Code.BUDGET_EXCEEDED)


@dataclass(frozen=True)
class CaseResult:
    name: str
    verdict: CaseStatus
    detail: str = ""
    seconds: float = 0


@dataclass(frozen=True)
class CaseRunner:
    client: Client
    manifest: Manifest
    # The headers that say which end user the calls are for.
    headers: dict[str, str]
    dry_run: bool
    exact: bool

    def run(self, cases: list[Case]) -> Iterator[CaseResult]:
        context, server_errors, stopped = f"test-{secrets.token_hex(4)}", 0, ""
        statuses, trails = [], []
        for case in cases:
            if stopped:
                yield CaseResult(case.name, "skipped", stopped)
                continue
            began, reply = time.monotonic(), self._call(case, context)
            verdict, detail = self._judge(case, reply)
            shown = f"{detail}\nInput: {shorten(to_json(case.input), 300)}" if verdict == "failed" else detail
            yield CaseResult(case.name, verdict, shown, time.monotonic() - began)
            statuses += [reply["status_code"]] if case.is_valid and verdict == "passed" else []
            trails.append(reply.get("execution_metadata", {}).get("audit_trail", []))
            server_errors += reply["status_code"] >= 500
            if verdict == "failed" and reply["error"] and reply["error"]["code"] in _SETUP_ERRORS:
                stopped = "No call can succeed until that is put right."
            elif server_errors == _MAX_SERVER_ERRORS:
                stopped = "More failures could open its circuit breaker."
        if statuses and 200 not in statuses:
            yield CaseResult("some input succeeds", "failed", "Every one was turned down. Add an example that works.")
        yield from _results_for_guarantees(self.manifest, trails)

    def _call(self, case: Case, context: str) -> dict[str, Any]:
        mode = "dry-run" if self.dry_run else "execute"
        headers = self.headers | {"X-Skill-Context-ID": context, "X-Execution-Mode": mode}
        path = route("skills", self.manifest.name, self.manifest.version)
        reply = self.client.send("POST", path, to_json(case.input).encode(), headers).body
        while reply["status_code"] == 202:
            call = route("calls", reply["execution_metadata"]["call_id"])
            if reply["execution_metadata"]["state"] == "awaiting_approval":
                self.client.send("POST", f"{call}/cancel")
                break
            reply = self.client.send("GET", f"{call}?wait=5").body
        return reply

    def _judge(self, case: Case, reply: dict[str, Any]) -> tuple[CaseStatus, str]:
        code = reply["error"] and reply["error"]["code"]
        error_text = f"{code}: {reply['error_message']} {reply['suggestion']}"
        if reply["status_code"] == 202:
            return "skipped", "It would wait for a person's approval."
        if not case.is_valid:
            if code == Code.VALIDATION_FAILED:
                return "passed", "refused as invalid"
            return "failed", error_text if code else "It is invalid, and was accepted."
        if code in _RULE_ERRORS and not case.example:
            return "skipped", error_text
        if code == Code.UPSTREAM_REJECTED and not case.example:
            return "passed", f"the made-up value was turned down: {shorten(reply['error_message'], 100)}"
        if code:
            return "failed", error_text
        if reply["execution_metadata"]["degraded"]:
            return "failed", "The skill failed, and its fallback answered."
        if mismatches := reply["execution_metadata"].get("output_mismatch"):
            why = "; ".join(f"{each['path'] or 'the result'}: {each['message']}" for each in mismatches)
            return "failed", f"Callers get the result, but it does not keep to the contract: {shorten(why, 500)}"
        return self._judge_output(case, reply["data"])

    def _judge_output(self, case: Case, data: Any) -> tuple[CaseStatus, str]:
        """Compares the output with the example's. The server has already checked it against the output schema."""
        if self.dry_run:
            return "passed", "dry run"
        if not case.example or "output" not in case.example or not (paths := _differing_paths(data, case.example)):
            return "passed", ""
        if not (self.exact or case.example.get("exact")):
            return "passed", "the output differs from the example's, which --exact would not allow"
        wanted, got = (shorten(to_json(value), 500) for value in (case.example["output"], data))
        where = shorten(", ".join(paths), 200)
        return "failed", f"The example's output is {wanted}, and the skill gave {got}. They differ at {where}."


def _results_for_guarantees(manifest: Manifest, trails: list[list[dict[str, Any]]]) -> Iterator[CaseResult]:
    checked = [broken for broken in map(broken_guarantees, trails) if broken is not None]
    for guarantee in manifest.guarantees:
        name, breaches = f"guarantee {guarantee.name}", sum(guarantee.name in broken for broken in checked)
        if breaches:
            yield CaseResult(name, "failed", f"{breaches} of {len(checked)} results broke it. {guarantee.message}")
        elif checked:
            yield CaseResult(name, "passed", f"it held for {len(checked)} of {len(checked)} results")
        else:
            yield CaseResult(name, "skipped", "No call gave a real result.")


def _differing_paths(data: Any, example: dict[str, Any]) -> list[str]:
    """Returns where the data lacks something in the example's output. Extra fields and masked values are accepted."""
    tolerance, paths = Tolerance(example.get("ignore", ()), example.get("unordered", ())), []
    ignored_words = {word for text in example.get("ignore_words", ()) for word in words_of(text)}
    for change in find_changes(example["output"], data):
        if change.kind in (ChangeKind.VALUE, ChangeKind.KEY) and replaced_words(change) <= ignored_words:
            continue
        is_extra, path = not change.old and isinstance(change.path[-1], str), write_path(change.path)
        if not (is_extra or change.new == (MASK,) or tolerance.allows(change.kind, path)):
            paths.append(path)
    return list(dict.fromkeys(paths))


def results_for_dependents(fits: list[dict[str, Any]]) -> Iterator[CaseResult]:
    for fit in fits:
        name = f"{fit['dependent']} still fits"
        if fit["problems"]:
            yield CaseResult(name, "failed", "\n".join(fit["problems"]))
        else:
            yield CaseResult(name, "passed", "" if fit["would_use_it"] else f"it stays on {fit['range']}")
