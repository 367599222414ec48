"""Shell completion. Click completes commands and options, and this adds skills' names and versions from the server."""

import contextlib
import threading

import click
from click.shell_completion import BashComplete, CompletionItem, add_completion_class, get_completion_class

from governance.cli.connection import api_key, get, server_url
from skills_app.client import Client, UnreachableError

# The shell is frozen while it waits, so a slow server gets no longer than this.
_MAX_WAIT_SECONDS = 1.5
_PAGE_SIZE = 1000


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete commands, options and skills.

    \b
    In ~/.bashrc:                   eval "$(skillward completion bash)"
    In ~/.zshrc, after compinit:    eval "$(skillward completion zsh)"
    In ~/.config/fish/config.fish:  skillward completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "skillward", "_SKILLWARD_COMPLETE").source())


def complete_name(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """Completes NAME."""
    return list(_versions_by_name(typed))


def complete_version(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """Completes NAME@VERSION."""
    found = _versions_by_name(typed.partition("@")[0])
    versions = (f"{name}@{number}" for name, numbers in found.items() for number in numbers)
    return [version for version in versions if version.startswith(typed)]


def complete_skill(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """Completes NAME[@VERSION]."""
    complete = complete_version if "@" in typed else complete_name
    return complete(context, parameter, typed)


def _versions_by_name(prefix: str) -> dict[str, list[str]]:
    """Returns nothing, and prints nothing, if there is no key or no quick answer."""
    found: dict[str, list[str]] = {}

    def ask() -> None:
        # The last two come from a server that answers with someone else's JSON.
        with contextlib.suppress(UnreachableError, KeyError, TypeError):
            found.update(_ask_server(Client(server_url(), api_key()), prefix))

    if api_key():
        # A thread limits the whole wait. A socket's timeout would not cover looking up the host.
        (thread := threading.Thread(target=ask, daemon=True)).start()
        thread.join(_MAX_WAIT_SECONDS)
    return dict(found)


def _ask_server(client: Client, prefix: str) -> dict[str, list[str]]:
    response = get(client, "/api/v1/skills", {"name_prefix": prefix, "limit": _PAGE_SIZE})
    if response.status == 403:
        return _ask_as_agent(client, prefix)
    # From only some of the matches, the shell would insert a prefix that the others do not have.
    if not response.ok or response.body["next"]:
        return {}
    return {skill["name"]: [each["version"] for each in skill["versions"]] for skill in response.body["results"]}


def _ask_as_agent(client: Client, prefix: str) -> dict[str, list[str]]:
    # This list is sorted by name, and a page has the names after its cursor.
    page = get(client, "/skills", {"cursor": prefix[:-1], "limit": _PAGE_SIZE}).body
    if page["next"] and page["next"][: len(prefix)] <= prefix:
        return {}
    return {skill["name"]: [skill["version"]] for skill in page["skills"] if skill["name"].startswith(prefix)}


@add_completion_class
class _BashCompleteWithVersions(BashComplete):
    """Bash splits NAME@VERSION into three words, unless the bash-completion package is loaded. This joins them."""

    _before_at = ""

    def get_completion_args(self) -> tuple[list[str], str]:
        arguments, typed = super().get_completion_args()
        words: list[str] = []
        for word in [*arguments, typed]:
            if words and (word == "@" or (word and words[-1].endswith("@"))):
                words[-1] += word
            else:
                words.append(word)
        if words[-1] != typed:
            self._before_at = words[-1].rpartition("@")[0]
        return words[:-1], words[-1]

    def format_completion(self, item: CompletionItem) -> str:
        # Bash then replaces only the part from the @ on.
        return super().format_completion(CompletionItem(item.value.removeprefix(self._before_at), item.type))
