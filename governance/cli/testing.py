from collections import Counter
from dataclasses import asdict
from itertools import chain
from pathlib import Path

import click

from governance import environment
from governance.cli.completion import complete_version
from governance.cli.connection import body_or_exit, name_and_version, with_client
from governance.cli.json_output import add_to_json, exit_with_error, json_option
from governance.cli.output import save, show, tell
from governance.cli.progress import ProgressBar
from governance.cli.skills import end_user_options
from skills_app.client import Client
from skills_app.errors import Code

_VERDICT_LABELS = {"passed": "ok  ", "failed": "FAIL", "skipped": "skip"}


@click.command()
@click.argument("skill", metavar="NAME@VERSION", shell_complete=complete_version)
@click.option("--junit", type=click.Path(dir_okay=False, path_type=Path), help="Write the results to this XML file.")
@click.option("--run-writes", is_flag=True, help="Really run a skill that writes, once for each valid case.")
@click.option("--exact", is_flag=True, help="Fail when an output lacks anything that its example's output has.")
@end_user_options
@json_option
@with_client
def test(
    client: Client, skill: str, junit: Path | None, run_writes: bool, exact: bool, user: str, consent_token: str
) -> None:
    """Test a version with its examples and its schema's boundary values, and check the skills that depend on it."""
    from skills_app.manifests.manifest import Manifest
    from skills_app.toolchain.case_runner import CaseRunner, results_for_dependents
    from skills_app.toolchain.cases import cases_for
    from skills_app.toolchain.junit import as_junit

    name, number = name_and_version(skill)
    version = body_or_exit(client.manage("GET", "skills", name, "versions", number))
    fits = body_or_exit(client.manage("GET", "skills", name, "versions", number, "dependents"))["results"]
    manifest, dry_run = Manifest(version["manifest"]), not (version["read_only"] or run_writes)
    if dry_run:
        tell(f"{skill} writes, so these are dry runs and no output is checked. --run-writes would really run them.")
    headers = {"X-User-ID": user, "X-User-Consent-Token": consent_token}
    # A skill with no side effects always gives the same output, so its examples are compared exactly.
    runner = CaseRunner(client, manifest, headers, dry_run, exact or version["side_effects"] == ["none"])
    results, cases = [], cases_for(manifest, environment.limits().input_bytes)
    with ProgressBar("Testing", len(cases)) as bar:
        for result in chain(runner.run(cases), results_for_dependents(fits)):
            results.append(result)
            detail = result.detail.replace("\n", "\n      ")
            show(f"{_VERDICT_LABELS[result.verdict]}  {result.name}" + (f": {detail}" if detail else ""))
            # The results after the cases make no call, so the bar does not count them.
            if len(results) <= len(cases):
                bar.advance()
    counts = Counter[str](result.verdict for result in results)
    show(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped.")
    add_to_json({"name": name, "version": number, "dry_run": dry_run})
    add_to_json({"counts": {each: counts[each] for each in _VERDICT_LABELS}, "results": list(map(asdict, results))})
    if junit:
        save(junit, as_junit(skill, results))
    if counts["failed"]:
        tell("Next: put that right, register it again if it changed, and test it again.")
        cause = f"{counts['failed']} of {len(results)} tests failed."
        exit_with_error(Code.EXECUTION_FAILED, cause, "`results` says which, and why.")
    tell(f"Next: {version['next_step']}")
