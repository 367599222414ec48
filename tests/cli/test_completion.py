"""Completion as a shell asks for it. test_terminal.py has the test with a real Bash."""

import socket

import pytest

from governance.cli import completion
from tests.harness import free_port, unique
from tests.harness.commands import skillward, stdout_of


def completed(line, url="", key=""):
    """Returns what Bash is offered for the last word of the line."""
    env = {"_SKILLWARD_COMPLETE": "bash_complete", "COMP_WORDS": f"skillward {line}", "SKILLWARD_URL": url}
    result = skillward(env=env | {"COMP_CWORD": str(len(line.split(" "))), "SKILLWARD_KEY": key})
    assert result.stderr == ""
    return [item.removeprefix("plain,") for item in stdout_of(result).split()]


def test_names_and_versions_come_from_the_server(server):
    prefix = unique("tab")
    first, second = server.publish(f"{prefix}_a"), server.publish(f"{prefix}_ab")
    server.publish(first, version="2.0.0")
    owner, agent = (server.url, server.owner.key), (server.url, server.agent.key)
    assert completed(f"show {prefix}_", *owner) == completed(f"call {prefix}_a", *agent) == [first, second]
    assert completed(f"rollback {first}@", *owner) == [f"{first}@2.0.0", f"{first}@1.0.0"]
    assert completed(f"review {second}", *owner) == [f"{second}@1.0.0"]
    assert completed(f"calls --user a @ b --skill {first} @ 2", *owner) == ["@2.0.0"]
    assert completed(f"show {prefix}_", server.url, "a wrong key") == []


def test_with_no_key_no_server_or_a_silent_one_only_skills_are_left_out(monkeypatch):
    monkeypatch.setattr(completion, "_MAX_WAIT_SECONDS", 0.05)
    assert completed("roll") == ["rollback", "rollout"]
    assert completed("show ") == completed("show ", f"http://127.0.0.1:{free_port()}", "a key") == []
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert completed("show ", f"http://127.0.0.1:{silent.getsockname()[1]}", "a key") == []


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_gets_its_own_script(shell):
    assert f"_SKILLWARD_COMPLETE={shell}_complete" in stdout_of(skillward("completion", shell))
