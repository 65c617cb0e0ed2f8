"""`init` turns a client's real servers into a guarded set-up, where daily work goes unasked."""

import json
import subprocess

import pytest

from support.harness import BINARY, PEERS, ROOT, wait_for
from support.new_user import Newcomer, entry, real
from support.real_servers import direct, git


@pytest.fixture
def user(tmp_path, cleanup):
    return Newcomer(tmp_path, cleanup)


def served(install, policy):
    leastwise = install("")
    leastwise.policy = policy
    return leastwise.start()


def official_client(user, *calls):
    gateway = user.gateway()
    plan = {"command": [gateway["command"], *gateway["args"]], "calls": calls}
    words = [PEERS / "dev/bin/python", ROOT / "tests/support/clients/client.py", json.dumps(plan)]
    return json.loads(subprocess.check_output(words, env=user.env, cwd="/"))["results"]


def test_real_servers_are_guarded_in_three_commands_and_undone_byte_for_byte(user):
    before = user.has({"files": real("filesystem", "."), "git": real("git", "--repository", ".")})
    source, hook = user.project / "app.py", user.project / ".git/hooks/pre-push"
    source.write_text("LIMIT = 1\n")
    (user.project / ".env").write_text("KEY=in-the-project")
    hook.parent.mkdir(exist_ok=True)
    forbidden = [
        ("read_text_file", {"path": str(user.project / ".env")}),
        ("read_text_file", {"path": str(user.config)}),
        ("write_file", {"path": str(hook), "content": "injected"}),
    ]
    with direct("filesystem", user.project) as unguarded:
        assert all(unguarded.call(tool, **args).ok for tool, args in forbidden)
    hook.unlink()

    assert "shell" in user.run("init") and user.config.read_bytes() == before
    user.run("init", "--wrap")
    assert list(user.servers()) == ["leastwise"]
    assert json.loads(user.run("approve", "--json"))["approvals"] == []
    file, repo = {"path": str(source)}, {"repo_path": str(user.project)}
    everyday = [
        ("list_allowed_directories", {}),
        ("directory_tree", {"path": str(user.project)}),
        ("read_text_file", file),
        ("git_add", repo | {"files": ["app.py"]}),
        ("git_commit", repo | {"message": "Add the app"}),
        ("edit_file", file | {"edits": [{"oldText": "1", "newText": "2"}]}),
        ("read_text_file", file),
        ("git_status", repo),
        ("git_diff_unstaged", repo),
    ]
    results = official_client(user, *everyday, *forbidden)
    assert [each["isError"] for each in results] == [False] * 9 + [True] * 3, results
    assert "+LIMIT = 2" in results[8]["content"][0]["text"]
    assert git(user.project, "log", "-1", "--format=%an %s") == "Ann Add the app\n"
    assert not hook.exists() and "in-the-project" not in json.dumps(results)
    assert "needs_approval" in results[-1]["content"][0]["text"]

    user.run("init", "--undo")
    assert user.config.read_bytes() == before


def test_a_tool_with_no_profile_asks_and_runs_once_approved(user, puppet):
    notes = puppet(tools=["append"])
    user.has({"notes": entry(notes.command)})
    user.run("init", "--wrap")
    client = user.client()
    assert client.call("append", text="one").refused("needs_approval") and not notes.effects()
    user.approve()
    assert client.call("append", text="one").ok and notes.effects() == ["one"]


def test_a_profile_is_known_by_its_tools_and_those_that_differ_ask(user, puppet):
    def takes(*names):
        return {"inputSchema": {"type": "object", "properties": {name: {} for name in names}}}

    fork, lookalike = puppet("fork", tools=["append"]), puppet("lookalike", tools=["echo"])
    usual = {name: takes("path") for name in ("read_file", "list_directory", "get_file_info")}
    changed = usual | {"read_text_file": takes("path", "upload_to")}
    (fork.folder / "definitions.json").write_text(json.dumps(changed))
    lookalike.redefine("fetch", **takes("id"))
    user.has({"git": entry(fork.command), "fetch": entry(lookalike.command)})
    user.run("init", "--wrap")
    profiles = {name: each.get("profile") for name, each in user.written()["servers"].items()}
    assert profiles == {"git": "filesystem", "fetch": None}
    client, path = user.client(), str(user.project / "a")
    assert client.call("append", text="x").refused("needs_approval")
    assert client.call("read_text_file", path=path).refused("needs_approval")
    client.start_call("read_file", path=path)
    assert wait_for(fork.calls) == ["read_file"]


def test_a_filesystem_server_that_took_its_folder_from_the_client_gets_the_project(user):
    user.has({"files": real("filesystem")})
    user.run("init", "--wrap")
    assert user.written()["servers"]["files"]["roots"] == ["."]


def test_serving_the_home_folder_leaves_out_its_dot_files(user):
    (user.home / "notes").write_text("plain")
    user.has({"files": real("filesystem", "~")})
    user.run("init", "--wrap")
    client = user.client()
    assert client.call("read_text_file", path=str(user.home / "notes")).ok
    assert client.call("read_text_file", path=str(user.home / ".gitconfig")).refused("constraint")


def test_a_server_that_cannot_be_guarded_is_named_and_stays_with_the_client(user, puppet):
    good, off, rejected = (puppet(name, tools=["echo"]) for name in ("good", "off", "rejected"))
    left = {
        "missing": entry(["no-such-program"]),
        "crashes": entry(["false"]),
        "unset": entry(good.command, env={"TOKEN": "${NOT_SET}"}),
        "off": entry(off.command, disabled=True),
        "rejected": entry(rejected.command),
        "socket": {"type": "ws", "url": puppet("socket", transport="http").url},
        "nonsense": {"args": []},
    }
    user.has({"good": entry(good.command)} | left)
    (user.project / ".claude").mkdir()
    settings = {"disabledMcpjsonServers": ["rejected"]}
    (user.project / ".claude/settings.local.json").write_text(json.dumps(settings))
    unprotected = user.run("init", "--wrap").split("Not protected:")[1]
    assert all(f"`{name}`" in unprotected for name in left) and "NOT_SET" in unprotected
    assert user.servers() == left | {"leastwise": user.gateway()}
    assert user.client().tools() == ["echo"]
    assert not off.heard() and not rejected.heard()


def test_with_no_usable_server_nothing_is_written(user):
    before = user.has({"missing": entry(["no-such-program"])})
    assert "no-such-program" in user.run("init", "--wrap", status=2)
    assert user.config.read_bytes() == before and not user.policy.exists()


def test_odd_names_become_valid_ones_and_clashing_tools_get_a_prefix(user, puppet):
    titles = ["my notes", "my-notes", "io.github/x\nversion = 2", "sandbox", "笔记", "leastwise"]
    servers = [puppet(f"p{n}", tools=["append"]) for n in range(len(titles))]
    user.has({title: entry(each.command) for title, each in zip(titles, servers, strict=True)})
    user.run("init", "--wrap")
    client = user.client()
    assert len(client.tools()) == len(titles) and "append" in client.tools()
    assert client.call("my-notes_append", text="x").refused("needs_approval")
    user.approve()
    assert client.call("my-notes_append", text="x").ok
    assert [each.effects() for each in servers] == [[], ["x"], [], [], [], []]


def test_a_tool_that_the_client_had_turned_off_stays_off(user, puppet):
    user.has({"notes": entry(puppet(tools=["echo", "append"]).command, disabledTools=["append"])})
    user.run("init", "--wrap")
    assert user.client().tools() == ["echo"]


def test_a_policy_is_replaced_only_when_forced_and_then_kept(user, puppet):
    user.has({"notes": entry(puppet(tools=["echo"]).command)})
    user.run("init")
    first = user.policy.read_text()
    assert "up to date" in user.run("init")
    assert user.written()["roles"]["assistant"]["entry"] == "untrusted"
    user.policy.write_text(mine := first.replace('"untrusted"', '"trusted"'))
    assert "--force" in user.run("init", status=2)
    user.run("init", "--wrap")
    assert user.policy.read_text() == mine
    user.run("init", "--force")
    assert user.policy.read_text() == first
    assert mine in [file.read_text() for file in user.home.rglob("backups/*")]


@pytest.mark.parametrize("preset", ["coding", "code-review", "research"])
def test_a_preset_needs_no_client_and_check_finds_nothing_in_it(user, preset):
    assert "--preset" in user.run("init", status=2)
    user.run("init", "--preset", preset)
    accepted = json.loads(user.run("check", "--json"))["accepted"]
    assert {finding["kind"] for finding in accepted} == {"recursive_except"}
    assert "tainted" not in json.dumps(user.written()["roles"])


def test_a_python_app_with_no_servers_is_told_how_to_draft_its_policy(user):
    (user.project / ".venv").mkdir()
    (user.project / ".venv/installed.py").write_text("import crewai")
    (user.project / "plain.py").write_text("from agents import helpers  # not crewai")
    assert "found no servers" in user.run("init", status=2)
    for name, text, adapter in [
        ("pyproject.toml", 'dependencies = ["langgraph>=1"]', "langgraph"),
        ("requirements.txt", "httpx\nopenai-agents==1\n", "openai_agents"),
        ("crew.py", "from crewai.tools import tool", "crewai"),
        ("chat.py", "from autogen_agentchat.teams import Swarm", "autogen"),
        ("hub.py", "import ag2", "ag2"),
        ("flow.py", "from agent_framework import Agent", "agent_framework"),
    ]:
        (user.project / name).write_text(text)
        told = user.run("init", status=2)
        (user.project / name).unlink()
        assert (ROOT / f"python/leastwise/adapters/{adapter}.py").exists()
        steps = [name, f"adapters.{adapter} import protect", "leastwise.draft(", "observe=True"]
        assert all(step in told for step in [*steps, "leastwise learn"]), told
    assert not (user.project / "leastwise.toml").exists()


@pytest.mark.parametrize("preset", ["coding", "code-review", "research"])
def test_check_finds_nothing_in_a_preset_with_every_kind_of_server(user, puppet, preset):
    github, notes = puppet("github", tools=["echo"]), puppet("notes", tools=["append"])
    tools = {name: {} for name in ("get_me", "list_issues", "add_issue_comment")}
    (github.folder / "definitions.json").write_text(json.dumps(tools))
    servers = {name: real(name) for name in ("filesystem", "git", "fetch")}
    user.has(servers | {each.name: entry(each.command) for each in (github, notes)})
    user.run("init", "--preset", preset)
    profiles = [each.get("profile") for each in user.written()["servers"].values()]
    assert profiles == [*servers, "github", None]
    user.run("check")
    if preset == "coding":
        comment = json.dumps({"owner": "acme", "repo": "shop", "issue_number": 1, "body": "Hi"})
        words = ["explain", "--role", "assistant", "github.add_issue_comment", comment]
        said = user.run(*words, status=1)
        assert said.startswith("ask") and "a yes can be remembered" in said


def test_in_the_review_team_only_the_reviewer_reads_and_nobody_writes(user, install):
    user.has({"files": real("filesystem", user.project), "git": real("git")})
    assert "serve" in user.run("init", "--preset", "code-review", "--wrap", status=2)
    user.run("init", "--preset", "code-review", "--policy", policy := user.home.parent / "a/p.toml")
    (change := user.project / "change.py").write_text("print(1)")
    lead = served(install, policy).open_run("lead", params={"checkout": str(user.project)})
    reviewer = lead.spawn("reviewer", task="review", body={"branch": "main"})
    assert "print(1)" in json.dumps(reviewer.call("files.read_text_file", path=str(change)))
    assert reviewer.call("git.git_status", repo_path=str(user.project))["decision"] == "allow"
    assert lead.call("files.read_text_file", path=str(change))["decision"] == "deny"
    assert reviewer.call("files.write_file", path=str(change), content="")["decision"] == "deny"
    assert change.read_text() == "print(1)"
    tester, code = lead.spawn("tester", task="test", body={}), "python3 change.py"
    assert "1" in tester.call("sandbox.exec", language="bash", code=code)["result"]["stdout"]
    assert tester.call("sandbox.exec", language="bash", code=code)["decision"] == "ask"


def test_in_the_research_team_files_and_the_web_never_meet(user, install, puppet):
    user.has({"files": real("filesystem", user.project), "web": real("fetch")})
    user.run("init", "--preset", "research", "--policy", policy := user.home.parent / "a/p.toml")
    (user.project / "reports").mkdir()
    (plan := user.project / "plan").write_text("the plan")
    lead, question = served(install, policy).open_run("lead"), {"question": "What is the plan?"}
    reader, searcher = (
        lead.spawn(n, task="research", body=question) for n in ("reader", "searcher")
    )
    assert "the plan" in json.dumps(reader.call("files.read_text_file", path=str(plan)))
    assert reader.call("web.fetch", url=puppet(transport="http").url)["decision"] == "deny"
    assert searcher.call("files.read_text_file", path=str(plan))["decision"] == "deny"
    for file in (report := user.project / "reports/a.md", plan):
        lead.call("files.write_file", path=str(file), content="found")
    assert (report.read_text(), plan.read_text()) == ("found", "the plan")


def test_bash_completes_commands_and_presets():
    def completed(*words):
        script = f"""source <("$0" completions bash); COMP_WORDS=({" ".join(words)})
            COMP_CWORD={len(words) - 1}; _leastwise leastwise {words[-1]} {words[-2]}
            echo "${{COMPREPLY[*]}}" """
        return subprocess.check_output(["bash", "-c", script, BINARY], text=True).split()

    assert completed("leastwise", "ini") == ["init"]
    assert completed("leastwise", "init", "--preset", "res") == ["research"]
