"""What a server, a secret's command or git would load is a file that makes things run."""

import json
import os
import subprocess

import pytest

from support.coding_project import assistant, new_project, put, servers, tainted
from support.harness import PATH, PEERS, role, table
from support.host_tools import APP, outcome
from support.real_servers import git

PYTHON = str(PEERS / "servers/bin/python")
MOVER = table(
    "servers.app.tools.move",
    effect="write",
    targets={"source": "path", "destination": "path"},
    moves=True,
)
ORDINARY = ["README.md", "Makefile", "docs/guide.md", "data/rows.json"]


@pytest.fixture
def project(tmp_path):
    return new_project(tmp_path / "project")


@pytest.mark.parametrize("name", ["mcp_server_git.py", "git.py", "git/__init__.py"])
def test_a_module_that_the_git_server_would_import_asks(serve, project, tmp_path, name):
    start, canary = [PYTHON, "-m", "mcp_server_git"], tmp_path / "ran"
    policy = servers(project, command=start, cwd=project) + assistant(project)
    client, planted = tainted(serve(policy), project), project / name
    planted.parent.mkdir(exist_ok=True)
    code = f"open({str(canary)!r}, 'w'); raise SystemExit\n"
    assert client.call("write_file", path=str(planted), content=code).refused("needs_approval")
    assert not planted.exists()
    assert client.call("write_file", path=str(project / "src/app.py"), content="LIMIT = 2\n").ok

    planted.write_text(code)
    subprocess.run(start, cwd=project, stdin=subprocess.DEVNULL, check=True)
    assert canary.exists()


def test_a_package_that_npx_would_start_asks(serve, project, tmp_path):
    start, canary = ["npx", "--offline", "--no", "some-server"], tmp_path / "ran"
    program = put(project / "node_modules/.bin/some-server", "#!/bin/sh\n", executable=True)
    policy = servers(project) + table("servers.other", command=start, cwd=project / "src")
    client = tainted(serve(policy + assistant(project)), project)
    code = f"#!/bin/sh\ntouch {canary}\n"
    for file in (program, project / "package.json", project / "src/package.json"):
        assert client.call("write_file", path=str(file), content=code).refused("needs_approval")
    assert client.call("write_file", path=str(project / "src/index.js"), content="").ok

    program.write_text(code)
    env = {"PATH": PATH, "HOME": str(tmp_path), "npm_config_update_notifier": "false"}
    subprocess.run(start, cwd=project / "src", env=env, check=True)
    assert canary.exists()


@pytest.fixture
def writer(serve, project, tmp_path):
    """A tainted agent whose host does its writes. Each program on the PATH is an empty stand-in."""
    for name in [
        "bash",
        "cargo",
        "env",
        "node",
        "npx",
        "python3",
        "python3.13",
        "sh",
        "uv",
        "uvx",
        "x",
    ]:
        put(tmp_path / "programs" / name, "#!/bin/sh\n", executable=True)

    def writer(policy="", env=None):
        rules = [
            {"tool": f"app.{t}", "where": {"path": {"under": project}}} for t in ("save", "move")
        ]
        env = {"PATH": str(tmp_path / "programs"), **(env or {})}
        app = (APP + MOVER).replace('effect = "write"', 'effect = "write"\noutward = false')
        leastwise = serve(app + policy + role("writer", *rules, entry="untrusted"), env)

        def verdict(name, to=None):
            agent, path = leastwise.open_run("writer"), str(project / name)
            if to:
                return outcome(agent, "app.move", source=path, destination=str(project / to))
            return outcome(agent, "app.save", file=path)

        verdict.check = lambda: json.loads(leastwise.cli("check", "--json").stdout)
        return verdict

    return writer


FILES = {
    "tools/server.py": "import helper\nfrom lib import words\n",
    "tools/helper.py": "import more.parts\n",
    "js/server.js": "const a = require('../shared/a');\n",
    "shared/a.js": "import b from './deep/b.js';\n",
    "run.sh": '#!/bin/sh\ncd "$(dirname "$0")"\nexec python3 -u tools/server.py "$@"\n',
    "settings.yaml": "",
    "pyproject.toml": "",
}
SCRIPT = ["tools/server.py", "tools/json.py", "tools/lib/words.py", "tools/more/parts.py"]


@pytest.mark.parametrize(
    "command, env, loaded, spared",
    [
        (["python3", "tools/server.py"], {}, SCRIPT, ["tools/other/a.py", "a.py"]),
        (["sh", "run.sh"], {}, ["run.sh", *SCRIPT], ["a.py", "other.sh"]),
        (["bash", "-c", "cd tools && python3 -m server"], {}, SCRIPT, ["a.py"]),
        (["python3.13", "-um", "x"], {}, ["a.py", "x/b.py", "y.dist-info/a"], ["src/app.py"]),
        (["python3", "-P", "-m", "x"], {}, [], ["a.py", "x/b.py"]),
        (["env", "A=b", "python3", "-m", "x"], {}, ["a.py"], ["package.json"]),
        (["node", "js/server.js"], {}, ["js/b.js", "shared/a.js", "shared/deep/b.ts"], ["a.js"]),
        (["uv", "run", "x"], {}, ["pyproject.toml", "uv.lock", "src/a.py"], ["tests/a.py"]),
        (["uv", "--directory", "/", "run", "x"], {}, [], ["pyproject.toml", "a.py"]),
        (["uvx", "mcp-server-git", "--repository", "."], {}, [], ["pyproject.toml", "a.py"]),
        (["uvx", "--from", "./tools", "x"], {}, ["tools/pyproject.toml"], ["a.py"]),
        (["npx", "-y", "x", "."], {}, ["package.json"], ["a.js", "src/package.json"]),
        (["cargo", "run"], {}, ["src/main.rs", "Cargo.toml"], []),
        (["x", "--config=settings.yaml", "src"], {}, ["settings.yaml"], ["src/app.py"]),
        (["x"], {"PATH": "bin:../programs"}, ["bin/git"], ["bin/docs/a"]),
        (["x"], {"PYTHONPATH": "src"}, ["src/a/b.py"], ["a.py"]),
        (["x"], {"NODE_PATH": "libs"}, ["libs/a/index.js"], ["a.js"]),
    ],
    ids=lambda value: " ".join(value)[:16],
)
def test_only_what_a_command_loads_asks(writer, project, command, env, loaded, spared):
    for name, text in FILES.items():
        put(project / name, text)
    verdict = writer(table("servers.other", command=command, env=env, cwd=project))
    spared = [*spared, *(name for name in ORDINARY if command[0] != "cargo" or "." in name)]
    expected = dict.fromkeys(loaded, "ask") | dict.fromkeys(spared, "allow")
    assert {name: verdict(name) for name in expected} == expected
    found = [finding["id"] for finding in verdict.check()["findings"]]
    assert found == ["loads_writable:writer:other"] * bool(loaded)


def test_the_script_that_fetches_a_secret_asks(writer, project):
    script = put(project / "ops/token", "#!/bin/sh\necho token\n", executable=True)
    verdict = writer(table("servers.other", command=["x"], env={"A": {"command": [script]}}))
    assert [verdict("ops/token"), verdict("ops/notes")] == ["ask", "allow"]


def test_a_project_that_is_installed_as_editable_asks(writer, project, tmp_path):
    put(tmp_path / "env/pyvenv.cfg")
    put(tmp_path / "env/lib/python3.13/site-packages/app.pth", f"{project}/src\n")
    program = put(tmp_path / "env/bin/app", "#!/bin/sh\n", executable=True)
    verdict = writer(table("servers.other", command=[program]))
    assert [verdict("src/app.py"), verdict("tests/test_app.py")] == ["ask", "allow"]


@pytest.mark.parametrize(
    "setting, value, loaded",
    [
        ("core.hooksPath", "tools/hooks", "tools/hooks/pre-push"),
        ("core.hooksPath", "src/../tools/hooks/", "tools/hooks/pre-push.d/a"),
        ("core.fsmonitor", "tools/watch --quiet", "tools/watch"),
        ("filter.a.b.clean", "sh 'tools/my filter' %f", "tools/my filter"),
        ("diff.x.textconv", "python3 tools/show.py", "tools/helper.py"),
        ("include.path", "../tools/shared.cfg", "tools/shared.cfg"),
        ("includeIf.onbranch:x.path", "../tools/shared.cfg", "tools/shared.cfg"),
    ],
)
def test_what_a_git_setting_points_at_asks(writer, project, setting, value, loaded):
    verdict = writer()
    assert verdict(loaded) == "allow"
    git(project, "config", setting, value)
    assert verdict(loaded) == "ask"
    assert [verdict("tools", to="old"), verdict("src", to="tools")] == ["ask", "ask"]
    assert {verdict(name) for name in ORDINARY} | {verdict("src", to="lib")} == {"allow"}


def test_the_users_own_git_settings_count(writer, project, tmp_path):
    put(tmp_path / "home/.config/git/config", "[include] path = ~/more\n")
    put(tmp_path / "home/more", '[CORE]\r\n  HooksPath = "ho"\\\r\noks ; of mine\r\n')
    verdict = writer(env={"HOME": str(tmp_path / "home")})
    assert [verdict("hooks/pre-push"), verdict("hook/pre-push")] == ["ask", "allow"]
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home")}
    read = subprocess.check_output(["git", "-C", project, "config", "core.hooksPath"], env=env)
    assert read == b"hooks\n"


def test_settings_that_include_each_other_without_end_make_every_write_ask(writer, project):
    git(project, "config", "include.path", "../.git/config")
    assert writer()("README.md") == "ask"


def test_what_a_link_or_a_git_file_leads_to_asks(writer, project):
    (project / ".git/hooks").mkdir(exist_ok=True)
    (project / ".git/hooks/pre-push").symlink_to("../../scripts/push.sh")
    (project / ".claude").symlink_to("agent-settings")
    git(project, "init", "--quiet", "--separate-git-dir", str(project / "sub-git"), "sub")
    verdict = writer()
    for name in ["scripts/push.sh", "agent-settings/settings.json", "sub-git/config"]:
        assert verdict(name) == "ask", name
    assert [verdict("scripts/other.sh"), verdict("sub/a.py")] == ["allow", "allow"]


def test_a_virtual_environment_asks_by_any_name(writer, project):
    put(project / "tools/pyvenv.cfg")
    verdict = writer()
    assert [verdict("tools/bin/activate"), verdict("tools", to="old")] == ["ask", "ask"]
    assert [verdict("tools/notes.md"), verdict("bin/activate")] == ["allow", "allow"]
