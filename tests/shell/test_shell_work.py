"""The shell feels like the user's own: its toolchains, streams, servers and network."""

import os
import pty
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from support import confined
from support.confined import SYSTEM_PATH, User, named
from support.shells import Developer, soon
from support.web_servers import Site

user = confined.user

PROJECTS = {
    "python": (
        {"lib.py": "N = 2 - 1\n", "test_lib.py": "import lib\ndef test(): assert lib.N == 3\n"},
        "python3 -m venv --without-pip .venv && .venv/bin/python -V && pytest -q",
    ),
    "node": (
        {
            "lib.js": "exports.n = 2 - 1;\n",
            "package.json": '{"scripts": {"test": "node check.js"}}',
            "check.js": "require('assert').equal(require('./lib').n, 3);\n",
        },
        "npm install --offline --no-audit && npm test",
    ),
    "rust": (
        {
            "Cargo.toml": '[package]\nname = "a"\nedition = "2021"\n[lib]\npath = "lib.rs"\n',
            "lib.rs": "#[test]\nfn sum() { assert_eq!(2 - 1, 3); }\n",
        },
        "cargo test --offline --lib",
    ),
}


@pytest.fixture
def me(tmp_path, cleanup):
    """This user, whose toolchains these are, with a home folder beneath /tmp."""
    return User(os.geteuid(), tmp_path, cleanup)


@pytest.mark.parametrize("kind", PROJECTS)
def test_a_bug_is_fixed_on_a_new_branch_tested_and_committed(me, kind):
    files, test = PROJECTS[kind]
    ignored = {".gitignore": "target\n.venv\n__pycache__\n*lock*\n"}
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    env["PYENV_ROOT"] = os.environ.get("PYENV_ROOT", str(Path.home() / ".pyenv"))
    dev = Developer(me, files | ignored, env)
    assert dev.run(test).returncode in (1, 101)
    dev.must("git checkout -qb fix && sed -i 's/2 - 1/2 +  1/' lib.*")
    assert "set aside" not in dev.must(test)
    dev.must("git add -A && git commit -qm fix")
    [changed] = dev.host("git diff --name-only main fix").split()
    assert changed.startswith("lib.")


def test_toolchains_and_caches_can_be_changed_and_the_users_own_stay(user):
    dev = Developer(user, env={"PATH": f"{user.home}/tools:{SYSTEM_PATH}"})
    dev.put(dev.home / "tools/greet", "#!/bin/sh\necho hello\n")
    dev.put(dev.home / ".cache/pip/wheel", "old")
    assert dev.must("greet; echo $HOME; id -un") == f"hello\n{dev.home}\ndev"
    dev.must("echo 'echo changed' >> ~/tools/greet; echo new > ~/.cache/pip/wheel; touch /tmp/a")
    assert dev.must("greet; cat ~/.cache/pip/wheel /tmp/a") == "hello\nchanged\nnew"
    assert dev.host("greet; cat ~/.cache/pip/wheel") == "hello\nold"
    dev.must("getent group root && getent services ssh && truncate -s 1G big")
    dev.must("python3 -c 'import mmap; mmap.mmap(-1, 2 << 30)'")


def test_a_limit_that_the_policy_names_holds(user):
    dev = Developer(user, disk="1MiB", timeout="1s")
    assert dev.run("truncate -s 2M big").returncode != 0
    assert "limit on time" in dev.run("sleep 600").stdout


def test_a_project_is_reached_through_a_link_and_the_last_folder_is_kept(user):
    dev = Developer(user)
    dev.host("ln -s project ~/link")
    dev.cwd = dev.home / "link"
    assert dev.must("pwd; cat ~/link/app.txt") == f"{dev.cwd}\none"
    *shell, line = dev.admit("cd docs; exit 3")
    assert dev.finish([*shell, f"{line} --folder-to ~/last"]).returncode == 3
    assert (dev.home / "last").read_text().strip() == f"{dev.cwd}/docs"


def test_a_mount_is_found_through_a_link_and_a_rename_that_fails_says_what_to_do(user):
    (user.home / "link").symlink_to(user.file("data/old/file", "one").parents[1])
    dev = Developer(user, overlay=[str(user.home / "link")])
    done = dev.run('cd ~/link; python3 -c \'import os; os.rename("old", "new")\'')
    assert done.returncode == 1 and "Use `mv`" in done.stdout
    assert dev.must("cd ~/link; mv old new; cat new/file") == "one"


def test_output_streams_to_a_pipe_a_file_and_a_terminal(user):
    dev = Developer(user)
    client = dev.start(dev.admit("echo a; read b; echo $b > /dev/stderr"), stdin=subprocess.PIPE)
    assert client.stdout.readline() == "a\n"
    assert client.communicate("b\n")[0] == "b\n"
    with tempfile.TemporaryFile("w+") as file:
        dev.start(dev.admit("seq 50000; echo end >&2"), stdout=file).wait()
        file.seek(0)
        assert file.read().split()[-2:] == ["50000", "end"]
    ours, theirs = pty.openpty()
    assert dev.start(dev.admit("test -t 1 && echo terminal"), stdout=theirs).wait() == 0
    assert os.read(ours, 100).strip() == b"terminal"
    os.close(ours)
    os.close(theirs)


def test_a_server_lasts_between_commands_and_ends_with_its_agent_or_the_keeper(user):
    dev, marker = Developer(user), str(uuid.uuid4())
    serve = "python3 -m http.server 8000 --bind 127.0.0.1 & echo $! > /tmp/pid"
    get = "curl -s --noproxy '*' --retry 20 --retry-connrefused --retry-delay 1 localhost:8000"
    dev.must(serve)
    assert dev.must(f"{get}/app.txt").endswith("one")
    dev.must("kill $(cat /tmp/pid); while kill -0 $(cat /tmp/pid); do sleep 0.02; done")

    for end in (lambda: dev.cli("revoke", dev.records("spawn")[0]["id"]), dev.end):
        dev.must(f"setsid sh -c 'sleep 600; true' {marker} &")
        soon(lambda: named(marker))
        end()
        soon(lambda: not named(marker))
        dev.id = str(uuid.uuid4())


def test_a_listed_host_is_reached_and_another_asks(user, cleanup):
    listed, other = (cleanup.enter_context(Site(at=(f"127.0.0.{n}", 0))) for n in (1, 2))
    dev = Developer(user, egress=[listed.host])
    for site in (other, listed):
        dev.put(dev.project / f"{site.port}.js", f"fetch('{site.url}').then(r => r.text())")
    dev.must(f"node {listed.port}.js")
    assert len(listed.heard) == 1

    assert other.host in dev.run(f"node {other.port}.js").stdout
    assert other.heard == []
    dev.approve("--remember", "run")
    dev.must(f"node {other.port}.js")
    assert len(other.heard) == 1


def test_what_one_command_is_given_no_other_process_has(user, cleanup):
    site, dev = cleanup.enter_context(Site(at=("127.0.0.2", 0))), Developer(user)
    other = dev.home / "other"
    for name in ("data", ".env", "CLAUDE.md"):
        dev.put(other / name, name)
    dev.put(dev.project / "use.sh", f"curl -s -o /dev/null {site.url}/$1; cp {other}/data $1\n")
    wait = "until [ -e {} ]; do sleep 0.02; done"
    dev.must(f"({wait.format('given')}; sh use.sh stolen; touch tried) &")
    needs = f"# leastwise: host={site.host} write={other}\n"
    rest = f"cd {other}; cat .env; echo x > CLAUDE.md; touch new .envrc; (sleep 600 &)"
    told = dev.must(dev.approved(f"{needs}sh use.sh given; {wait.format('tried')}; {rest}"))
    assert [heard.path for heard in site.heard] == ["/given"]
    assert not (dev.project / "stolen").exists()
    assert sorted(it.name for it in other.iterdir()) == [".env", "CLAUDE.md", "data", "new"]
    assert (other / "CLAUDE.md").read_text() == "CLAUDE.md"
    assert ".env" not in told.replace(".envrc", "")
    assert dev.run(f"cat {other}/data").returncode != 0
