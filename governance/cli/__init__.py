"""The `skillward` command. Only the subcommands that need Django import it, so that the others start quickly."""

from typing import Any

import click

from governance.cli import (
    audit,
    authoring,
    backups,
    catalog,
    completion,
    doctor,
    host,
    import_jobs,
    imports,
    mock,
    pulling,
    registering,
    rules,
    search_model,
    servers,
    skills,
    testing,
)
from governance.cli.json_output import json_document, set_json_error
from governance.cli.output import printable
from governance.cli.owners import calls, listing, reviews, rollouts, showing
from governance.home import StartupError
from skills_app.errors import SkillwardError

_COMMANDS = [
    *(servers.up, servers.migrate, servers.serve, servers.worker, servers.scheduler),
    *(host.account, host.allow, backups.backup, backups.restore, audit.audit, audit.rotate_key),
    search_model.search_model,
    *(authoring.new, authoring.validate, authoring.schema, mock.mock, registering.register, registering.download),
    *(testing.test, doctor.doctor, skills.call, pulling.pull, skills.grant, skills.release, rules.policies),
    *(imports.import_, import_jobs.import_jobs),
    *(listing.list_, showing.show_, calls.calls, reviews.review, rollouts.rollout, rollouts.rollback, rollouts.switch),
    *(catalog.export, catalog.plan, catalog.apply, completion.completion),
]


class _MainGroup(click.Group):
    def invoke(self, context: click.Context) -> Any:
        with json_document(context):
            try:
                return super().invoke(context)
            except StartupError as error:
                raise click.ClickException(str(error)) from None
            except SkillwardError as error:
                set_json_error(error.as_body())
                raise click.ClickException(printable(f"{error.message}\nNext: {error.suggestion}")) from None


@click.group(cls=_MainGroup, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="skillward")
def main() -> None:
    """Govern what AI agents may do. Start with: skillward up --demo"""
