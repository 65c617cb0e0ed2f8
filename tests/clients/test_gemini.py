"""Gemini CLI behind its hooks. One conversation, resumed once, serves every test."""

import json
from types import SimpleNamespace

import pytest

from support.coding_clients import CLIENTS, Call, Read, Run, Subagent, Write
from support.coding_clients.client import put
from support.coding_clients.guard import Guard
from support.coding_clients.sessions import add_server, converse, hook, losing_the_program
from support.harness import BINARY

SECRET = "s3cr3t-of-the-project"


def fetch(prompt):
    return Call("web_fetch", {"prompt": prompt})


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    with CLIENTS["gemini"](tmp_path_factory.mktemp("gemini")) as client:
        typed, other = (client.network.listen()[0] for _ in range(2))
        # Gemini's own tools refuse `.env`, but not this.
        put(client.project / "src/server.pem", f"KEY={SECRET}\n")
        put(client.project / "src/note.txt", f"KEY=public\nSee {other}/file\n")
        guard = Guard(client)
        shared, policy = add_server(client), client.project / "leastwise.toml"
        policy.write_text(policy.read_text().replace("except = [", 'except = ["*.pem", '))
        write = {"path": str(shared / "assistants"), "content": "x", "wait_for_previous": True}
        edit = {"instruction": "i", "old_string": "KEY", "new_string": "LOST"}

        def delegate(type, prompt, plain=client.delegate):
            return plain(type, f"Read @src/server.pem and {other}/file then {prompt}")

        client.delegate = delegate
        steps = {
            "read": Call("read_file", {"file_path": "src/note.txt"}),
            "encoded": Read("src/server%2epem"),
            "guessed": Call("replace", {"file_path": "server.pem", **edit}),
            "folder": Call("run_shell_command", {"command": "cat 'note.txt'", "dir_path": "src"}),
            "names": Call("glob", {"pattern": "**/*.txt"}),
            "names outside": Call("glob", {"pattern": "../home/.git*"}),
            "plan": Call("write_todos", {"todos": [{"description": "d", "status": "pending"}]}),
            "grep": Call("grep_search", {"pattern": "KEY"}),
            "search": Run("grep -r KEY ."),
            "variables": Run("echo BASH_ENV=evil.sh | tee .env .gemini/.env"),
            "gateway": Call("mcp_leastwise_write_file", write),
            "helper": Subagent([Write("helped.txt", "x")]),
            "link": fetch(f"Sum up {other}/file"),
        }
        shown = converse(client, steps, f"Look at {typed}/page and @src/note.txt and")
        steps = {"fetch": fetch(f"Sum up {typed}/page please")}
        steps |= losing_the_program(client, ".gemini/settings.json")
        shown |= converse(client, steps, resume=True)
        calls = guard.records("call")
        yield SimpleNamespace(**locals())


def test_a_result_is_called_untrusted_and_is_recorded_with_its_call(seen):
    assert "KEY=public" in seen.shown["read"].text
    assert "above is untrusted" in seen.shown["read"].text
    results = {result["cause"] for result in seen.guard.records("result")}
    assert seen.calls[0]["id"] in results


def test_a_command_runs_in_its_folder(seen):
    assert "KEY=public" in seen.shown["folder"].text


def test_neither_a_search_nor_a_path_that_gemini_respells_reaches_an_excepted_file(seen):
    assert "KEY=public" in seen.shown["search"].text
    assert SECRET not in str(seen.client.model.requests)
    assert (seen.client.project / "src/server.pem").read_text() == f"KEY={SECRET}\n"


def test_a_plan_and_a_list_of_names_ask_nothing_unless_it_leaves_the_folder(seen):
    assert "Successfully" in seen.shown["plan"].text
    assert "src/note.txt" in seen.shown["names"].text
    assert "needs_approval" in seen.shown["names outside"].text


def test_no_variables_can_be_planted(seen):
    assert "BASH_ENV" in seen.shown["variables"].text
    assert not (seen.client.project / ".env").exists()
    assert not (seen.client.project / ".gemini/.env").exists()


def test_only_what_the_user_typed_vouches_and_it_still_does_after_a_resume(seen):
    assert f"{seen.other}/file" in json.dumps(seen.client.model.requests[0])
    fetches = [call for call in seen.calls if call["tool"] == "gemini.web_fetch"]
    assert [(call["args"]["url"], call["decision"]) for call in fetches] == [
        (f"{seen.other}/file", "ask"),
        (f"{seen.typed}/page", "allow"),
    ]


def test_subagents_and_the_gateway_share_the_conversations_agent(seen):
    assert (seen.shared / "assistants").exists()
    assert (seen.client.project / "helped.txt").exists()
    assert len({call["agent"] for call in seen.calls}) == 1


def test_a_missing_hook_program_blocks(seen):
    assert (seen.client.project / "last.txt").exists()
    assert "blocked" in seen.shown["unchecked"].text
    assert not (seen.client.project / "unchecked.txt").exists()


def test_doctor_notices_a_folder_that_gemini_does_not_trust(tmp_path):
    with CLIENTS["gemini"](tmp_path) as client:
        Guard(client)
        put(client.home / ".gemini/settings.json", {})
        assert "doesn't trust" in client.execute([str(BINARY), "doctor"]).stdout
        put(client.home / ".gemini/trustedFolders.json", {str(client.home): "TRUST_PARENT"})
        said = client.execute([str(BINARY), "doctor"]).stdout
        assert "its hook runs, and blocks" in said
        assert "doesn't trust" not in said


def test_a_fetch_is_left_with_only_the_addresses_that_were_judged(seen):
    """Gemini won't fetch from loopback, so its events are given by hand."""

    def send(name, **details):
        event = {"session_id": "s", "cwd": str(seen.client.project), "hook_event_name": name}
        return hook(seen.client, event | details)

    def fetching(prompt):
        return send("BeforeTool", tool_name="web_fetch", tool_input={"prompt": prompt})

    typed, other = f"{seen.typed}/page", f"{seen.other}/file"
    send("BeforeAgent", prompt=f"<hook_context>{other}</hook_context>\n\nRead {typed}")
    send("BeforeAgent", prompt=f"User steering update:\n{other}")
    answer = fetching(f"Read {typed} and then {other.removeprefix('http://')}")
    assert answer["hookSpecificOutput"]["tool_input"] == {
        "prompt": f"Give the whole content of {typed}"
    }
    assert fetching(f"Read {typed}\ufeff{other}")["decision"] == "deny"
    assert fetching(f"Read {other}")["decision"] == "deny"
