"""The --json option, with which a command prints exactly one JSON object on standard output, even when it fails.

A command gives its fields to `add_to_json`, and `json_document` prints them when the command ends. After a failure
the object also has the fields of the API's error body.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

import click

from governance.cli.output import WANTS_JSON, command_state, printable, wants_json
from skills_app.errors import Code, SkillwardError
from skills_app.formats.exact_numbers import dumps

_FIELDS, _ERROR = "skillward.json_fields", "skillward.json_error"


def _remember_option(context: click.Context, option: click.Parameter, is_given: bool) -> None:
    if is_given:
        context.meta[WANTS_JSON] = True


json_option = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=_remember_option,
    help="Print one JSON object, also on failure.",
)


def add_to_json(fields: Mapping[str, Any]) -> None:
    """Adds fields to the object that --json prints. Without --json they are not used."""
    command_state().setdefault(_FIELDS, {}).update(fields)


def show_yaml(content: bytes) -> None:
    """Prints a YAML file of the server's as it is or, with --json, makes its fields the JSON object."""
    if not wants_json():
        click.echo(content, nl=False)
        return
    from governance import environment
    from skills_app.manifests.documents import SourceFile, read_document

    # The limit on size is for what people upload, and the server's own file may be larger.
    limits = replace(environment.limits(), manifest_bytes=len(content))
    add_to_json(read_document(SourceFile("download.yaml", content), limits).value)


def set_json_error(body: Mapping[str, Any]) -> None:
    """Gives --json an error body. The first is kept, since later errors often follow from it."""
    command_state().setdefault(_ERROR, body)


def exit_with_error(code: Code, cause: str, suggestion: str) -> NoReturn:
    """Exits with 1, for a command that has already printed why. The arguments are only for --json."""
    set_json_error(SkillwardError(code, cause, suggestion).as_body())
    raise click.exceptions.Exit(1)


class CommandError(click.ClickException):
    """A ClickException that has an error code for --json. Any other is reported as BAD_REQUEST."""

    def __init__(self, code: Code, cause: str, suggestion: str, *, retryable: bool = False) -> None:
        super().__init__(f"{cause} {suggestion}")
        self.body = SkillwardError(code, cause, suggestion, retryable=retryable).as_body()


@contextmanager
def json_document(context: click.Context) -> Iterator[None]:
    """Surrounds a subcommand, and prints its JSON object however it ends."""
    # A usage error can come before Click has read the option.
    is_in_arguments = "--json" in context.args
    try:
        yield
    except click.exceptions.Exit:
        _print_document()
        raise
    except (click.ClickException, click.Abort, KeyboardInterrupt) as error:
        if is_in_arguments and isinstance(error, click.UsageError):
            context.meta[WANTS_JSON] = True
        set_json_error(_error_body(error, context))
        _print_document()
        raise
    _print_document()


def _error_body(error: BaseException, context: click.Context) -> Mapping[str, Any]:
    if isinstance(error, CommandError):
        return error.body
    if isinstance(error, click.ClickException):
        command = " ".join(filter(None, (context.command_path, context.invoked_subcommand)))
        return SkillwardError(Code.BAD_REQUEST, error.format_message(), f"See: {command} --help").as_body()
    return SkillwardError(Code.CANCELLED, "The command was interrupted.", "Some of its work may be done.").as_body()


def _print_document() -> None:
    if wants_json():
        state = command_state()
        text = dumps({**state.get(_FIELDS, {}), **state.get(_ERROR, {})}, indent=2, ensure_ascii=False)
        # The escapes of `printable` are valid JSON. Bytes are written because JSON is UTF-8 in every locale.
        click.echo(printable(text).encode())
