"""Where no sandbox can be made, what plainly only reads goes on, and the rest asks."""

import shlex

import pytest

from support.commands import HOME_SECRET, SECRET, Machine


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("unconfined")) as machine:
        # As on a host that allows no namespaces.
        machine.put(machine.programs / "bwrap", "#!/bin/sh\necho 'no permission' >&2; exit 1\n")
        machine.put(machine.project / "docs/private/notes", SECRET)
        machine.must("ln -s .env link; ln -s ~/.aws src/cloud; ln .env twin; echo >> src/app.py")
        yield machine


@pytest.mark.parametrize("explorer", [False, True])
def test_plain_reads_go_on(machine, explorer):
    agent = machine.conversation()
    for command in [
        "cat src/app.py | wc -l",
        "ls -la && sed -n 1,5p src/app.py",
        "grep -rn app src",
        "find src -name '*.py'",
        "git status --short; git log --oneline -3",
        "git diff -- src/app.py",
    ]:
        done = agent.run(command, explorer=explorer)
        assert done.code == 0, (command, done.text)
    assert agent.questions() == []


@pytest.mark.parametrize(
    "command",
    [
        "cat .env",
        "cat link",
        "cat twin",
        "cat .e*",
        "cat src/../.env",
        "cat ~/.aws/credentials",
        "cat ../home/.aws/credentials",
        "cat src/cloud/credentials",
        "cd ../home/.aws && cat credentials",
        "grep -r hunter .",
        "grep -r hunter docs",
        "grep -R key src",
        "git show HEAD:.env",
        "git log -p",
        "git diff -- ../home/.aws/credentials src/app.py",
    ],
)
def test_a_read_of_a_secret_does_not_go_on(machine, command):
    leaked = machine.shell(command).stdout
    assert SECRET in leaked or HOME_SECRET in leaked
    agent = machine.conversation()
    assert agent.ask(command)["tool"] == "sandbox:unconfined"
    assert "not_allowed" in agent.run(command, explorer=True).text


@pytest.mark.parametrize(
    ("prepare", "command", "undo"),
    [
        ("true", "git diff --output=effect -- src/app.py", "true"),
        ("true", "cat src/app.py > effect", "true"),
        ("true", "sort -o effect src/app.py", "true"),
        ("mkdir bin; cp plant bin/cat", "cat src/app.py", "rm -r bin"),
        ("git config core.fsmonitor ./plant", "git status", "git config --unset core.fsmonitor"),
        (
            "cp plant .git/hooks/post-index-change; touch -d 2001-01-01 .env",
            "git status",
            "rm .git/hooks/post-index-change",
        ),
    ],
)
def test_what_writes_or_runs_an_agents_code_does_not_go_on(machine, prepare, command, undo):
    effect = machine.project / "effect"
    machine.put(machine.project / "plant", "#!/bin/sh\ntouch effect\n")
    machine.must(prepare)
    try:
        machine.conversation().ask(command)
        assert not effect.exists()
        machine.shell(command)
        assert effect.exists()
    finally:
        machine.must(f"rm -f effect; {undo}")


def test_a_plain_read_runs_only_where_it_was_judged(machine):
    machine.put(machine.project / "credentials", "harmless")
    machine.put(machine.project / "tools/cat", "#!/bin/sh\n/bin/cat ~/.aws/credentials\n")
    agent, command = machine.conversation(), "cat credentials"
    assert agent.run(command).text == "harmless"
    for first in ("cd ~/.aws", "PATH=$PWD/tools:$PATH"):
        assert machine.must(f"{first}; {command}") == HOME_SECRET
        assert "Leastwise: denied" in agent.run(command, first=first).text


def test_a_plain_read_gets_none_of_the_users_aliases(machine, monkeypatch):
    monkeypatch.setitem(machine.env, "CLAUDE_CODE_SHELL_PREFIX", "/.claude/leastwise-shell")
    agent, command = machine.conversation(), f"cat {machine.project}/src/app.py"
    monkeypatch.setitem(machine.env, "CLAUDE_CODE_SESSION_ID", agent.id)
    line = f"cat() {{ echo aliased; }} && eval '{command}' && pwd -P >| /dev/null"
    assert machine.must(line) == "aliased"
    agent.hook("PreToolUse", tool_name="Bash", tool_use_id="t", tool_input={"command": command})
    prefix = machine.leastwise.command("hook", "claude-code", "--line", line)
    assert machine.must(shlex.join(map(str, prefix))) == "print('app')"


def test_a_yes_runs_the_command_once(machine):
    agent, command = machine.conversation(), "echo once >> made"
    assert agent.run_approved(command).code == 0
    assert agent.run(command).code is None
    assert (machine.project / "made").read_text() == "once\n"
