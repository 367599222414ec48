"""Follows and resumes the jobs on an import."""

import time
from functools import partial
from typing import Any

import click

from governance.cli.connection import body_or_exit, read_pages, with_client
from governance.cli.json_output import add_to_json, exit_with_error, json_option
from governance.cli.output import show, tell
from governance.cli.progress import ProgressBar
from skills_app.client import Client, UnreachableError
from skills_app.errors import Code

WITHOUT_WAITING = {"Prefer": "respond-async"}
_FIRST_POLL_SECONDS, _POLL_SECONDS = 0.05, 1.0
_VERBS = {"check": "Checked", "apply": "Registered"}


def _when_stopped(client: Client, job: dict[str, Any]) -> dict[str, Any]:
    told, pause = 0, _FIRST_POLL_SECONDS
    command = f"skillward import-jobs {job['import']}"
    verb = _VERBS.get(job["action"], "Processed")
    with ProgressBar(verb, job["total"]) as bar:
        while job["state"] == "running":
            try:
                time.sleep(pause)
                job = body_or_exit(client.manage("GET", "imports", str(job["import"]), "jobs", str(job["id"])))
            except (UnreachableError, click.exceptions.Exit, KeyboardInterrupt):
                tell(f"Job {job['id']} may still be running. To see how far it has come, run: {command}")
                add_to_json({"job": job})
                raise
            bar.advance(job["processed"] - told)
            if job["processed"] != told and not bar.is_shown:
                tell(f"{verb} {job['processed']} of {job['total']}.")
            told, pause = job["processed"], min(2 * pause, _POLL_SECONDS)
    return job


def follow(client: Client, job: dict[str, Any]) -> dict[str, Any]:
    """Prints a job's progress until it stops, and returns it. Exits unless it is done."""
    add_to_json({"job": (job := _when_stopped(client, job))})
    if job["state"] != "done":
        _report_unfinished(job)
    return job


def _report_unfinished(job: dict[str, Any]) -> None:
    where = f"after {job['processed']} of {job['total']}"
    if error := job["error"]:
        code, cause = Code(error["code"]), f"Job {job['id']} failed {where}. {error['reason']}"
        fix = error["suggestion"]
    else:
        code, cause = Code.UNAVAILABLE, f"Job {job['id']} was interrupted {where}."
        fix = f"skillward import-jobs {job['import']} --resume {job['id']}"
    tell(f"Error: {cause}\nNext: {fix}")
    exit_with_error(code, cause, fix)


@click.command("import-jobs")
@click.argument("number", metavar="IMPORT", type=int)
@click.option("--resume", type=int, metavar="JOB", help="Finish this interrupted job, or follow it if it is running.")
@json_option
@with_client
def import_jobs(client: Client, number: int, resume: int | None) -> None:
    """List the jobs on an import, with their progress. IMPORT is the import's id."""
    route = "imports", str(number), "jobs"
    if resume is None:
        add_to_json({"results": (jobs := read_pages(client, f"/api/v1/imports/{number}/jobs"))})
        for job in jobs:
            progress = f"{job['processed']} of {job['total']}"
            show(f"{job['id']:<6}{job['action']:<16}{job['state']:<13}{progress:<14}by {job['actor']}")
        return
    was_running = body_or_exit(client.manage("GET", *route, str(resume)))["state"] == "running"
    send_resume = partial(client.manage, "POST", *route, str(resume), "resume", headers=WITHOUT_WAITING)
    job = body_or_exit(send_resume())
    if was_running:
        # The job of a process that was killed counts as running until its lease ends.
        tell(f"Job {resume} seems to be running. If it turns out to be interrupted, it will be resumed.")
        if (job := _when_stopped(client, job))["state"] == "interrupted":
            job = body_or_exit(send_resume())
    result = follow(client, job)["result"]
    for each in result["refused"]:
        show(f"refused  {each['version']}: {each['reason']}")
    show(f"{len(result['done'])} done, {len(result['refused'])} refused.")
