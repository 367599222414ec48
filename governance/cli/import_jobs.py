"""Follows and resumes the jobs on an import."""

import time
from functools import partial
from typing import Any

import click

from governance.cli.connection import body_or_exit, with_client
from governance.cli.output import show, tell
from skills_app.client import Client, UnreachableError

WITHOUT_WAITING = {"Prefer": "respond-async"}
_FIRST_POLL_SECONDS, _POLL_SECONDS = 0.05, 1.0
_VERBS = {"check": "Checked", "apply": "Registered"}


def _when_stopped(client: Client, job: dict[str, Any]) -> dict[str, Any]:
    told, pause = 0, _FIRST_POLL_SECONDS
    command = f"skillward import-jobs {job['import']}"
    while job["state"] == "running":
        time.sleep(pause)
        pause = min(2 * pause, _POLL_SECONDS)
        try:
            job = body_or_exit(client.manage("GET", "imports", str(job["import"]), "jobs", str(job["id"])))
        except (UnreachableError, click.exceptions.Exit, KeyboardInterrupt):
            tell(f"Job {job['id']} may still be running. To see how far it has come, run: {command}")
            raise
        if job["processed"] != told:
            told = job["processed"]
            tell(f"{_VERBS.get(job['action'], 'Processed')} {told} of {job['total']}.")
    return job


def follow(client: Client, job: dict[str, Any]) -> dict[str, Any]:
    """Prints a job's progress until it stops, and returns it. Exits unless it is done."""
    job = _when_stopped(client, job)
    if job["state"] == "done":
        return job
    where = f"after {job['processed']} of {job['total']}"
    if error := job["error"]:
        tell(f"Error: Job {job['id']} failed {where}. {error['reason']}\nNext: {error['suggestion']}")
    else:
        command = f"skillward import-jobs {job['import']} --resume {job['id']}"
        tell(f"Error: Job {job['id']} was interrupted {where}.\nNext: {command}")
    raise click.exceptions.Exit(1)


@click.command("import-jobs")
@click.argument("number", metavar="IMPORT", type=int)
@click.option("--resume", type=int, metavar="JOB", help="Finish this interrupted job, or follow it if it is running.")
@with_client
def import_jobs(client: Client, number: int, resume: int | None) -> None:
    """List the jobs on an import, with their progress. IMPORT is the import's id."""
    route = "imports", str(number), "jobs"
    if resume is None:
        for job in body_or_exit(client.manage("GET", *route))["results"]:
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
