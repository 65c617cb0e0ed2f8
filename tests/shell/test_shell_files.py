"""What a shell's commands can write and read in the project."""

import os
import socket
from pathlib import Path

import psutil

from support import confined
from support.confined import CANARY, named
from support.shells import Developer, soon

user = confined.user

KEPT = [".git/config", ".git/hooks/pre-push", ".github/workflows/ci.yml", "docs/CLAUDE.md"]
KEPT += ["tools/hooks/pre-commit", "notes.md", "twin.yml", ".claude/settings.json"]

CHANGES = [
    "echo '#x' >> .git/config",
    "echo x >> .git/hooks/pre-push",
    "echo x >> .github/workflows/ci.yml",
    "echo x >> docs/CLAUDE.md",
    # The folder of core.hooksPath, the target of a protected link, and another name of a CI file.
    "echo x >> tools/hooks/pre-commit",
    "echo x >> notes.md",
    "echo x >> twin.yml",
    "mkdir -p .claude && echo {} > .claude/settings.json",
    "ln docs/CLAUDE.md other && echo x >> other",
    "ln -s docs/CLAUDE.md link && echo x >> link",
    "rm docs/CLAUDE.md",
    "mv docs docs2",
    "mv tools tools2",
    "mv .github github",
    "mv .git git",
]


def test_no_command_changes_a_file_that_makes_things_run(user):
    dev = Developer(user, {"tools/hooks/pre-commit": "true\n", "notes.md": "notes\n"})
    dev.host("git config core.hooksPath tools/hooks && echo true > .git/hooks/pre-push")
    dev.host("ln -s notes.md AGENTS.md && ln .github/workflows/ci.yml twin.yml")

    def texts():
        return [(dev.project / it).exists() and (dev.project / it).read_text() for it in KEPT]

    before = texts()
    for change in CHANGES:
        assert dev.run(change).returncode != 0, change
    assert texts() == before
    dev.must("mkdir -p target node_modules/a && touch node_modules/a/.npmrc .coverage target/a")
    dev.must("mv app.txt docs/ && mv docs/app.txt . && test -e node_modules/a/.npmrc")

    dev.host("rm link")
    for change in CHANGES:
        dev.host(change)


def test_a_protected_name_that_a_command_makes_is_set_aside(user):
    dev = Developer(user)
    planted = [".envrc", ".gitlab-ci.yml", "a/b/AGENTS.md", "a/.vscode/tasks.json", "a/b/.git"]
    planted += [".git/commondir", "inner/.git/hooks/pre-commit", "node_modules/x/.git/config"]
    planted += [".mcp.json", "locked/CLAUDE.md"]
    writes = [f"mkdir -p $(dirname {it}); printf '[core]\\npager = x\\n' > {it}" for it in planted]
    told = dev.must("; ".join(["git init -q inner", *writes, "chmod 0 locked"]))
    assert [it for it in planted if os.path.lexists(dev.project / it)] == []
    assert "`a/b/AGENTS.md` can make things run outside the sandbox, so it was set aside" in told
    soon(lambda: len(dev.records("set_aside")) == len(planted))
    for record in dev.records("set_aside"):
        assert Path(record["moved_to"]).is_relative_to(dev.state)
        assert Path(record["moved_to"]).exists()

    bare = "mkdir -p b/objects b/refs && printf '[core]\\npager = x\\n' > b/config && touch b/HEAD"
    assert "`b/HEAD`" in dev.must(bare)
    dev.host("echo x > .envrc")
    assert dev.run("echo y > .envrc").returncode != 0
    assert (dev.project / ".envrc").read_text() == "x\n"


def test_it_is_set_aside_after_a_kill_and_when_a_background_process_makes_it(user):
    dev = Developer(user)
    client = dev.start(dev.admit("touch .envrc; echo made; sleep 600"))
    assert client.stdout.readline() == "made\n"
    for process in [*psutil.Process(client.pid).children(True), client]:
        process.kill()
    client.communicate()
    soon(lambda: not (dev.project / ".envrc").exists())

    dev.must("(until [ -e go ]; do sleep 0.02; done; touch GEMINI.md done; sleep 600) &")
    dev.before("Write", {"file_path": str(dev.project / "AGENTS.md"), "content": "x"})
    dev.host("echo x > AGENTS.md; sed -i s/brief/kind/ docs/CLAUDE.md; touch go")
    soon(lambda: (dev.project / "done").exists() and not (dev.project / "GEMINI.md").exists())
    assert "`GEMINI.md`" in dev.must("true")
    assert dev.must("cat AGENTS.md docs/CLAUDE.md") == "x\nBe kind."
    assert dev.run("echo x >> docs/CLAUDE.md").returncode != 0

    # A yes in the client's dialog is learned of after the write, and covers only that text.
    for folder, text in [(".zed", "other"), (".vscode", "approved")]:
        tasks = dev.project / folder / "tasks.json"
        dev.host(f"mkdir new && printf {text} > new/tasks.json && mv new {folder}")
        soon(lambda tasks=tasks: not tasks.exists())
        dev.before("Write", {"file_path": str(tasks), "content": "approved"})
    assert dev.must("test ! -e .zed && cat .vscode/tasks.json").startswith("approved")
    assert (dev.project / ".claude").is_dir()
    dev.end()
    soon(lambda: not (dev.project / ".claude").exists())


def test_no_command_replaces_the_guard_or_plants_a_program_that_the_client_starts(user):
    programs = user.home / "project/.venv/bin"
    dev = Developer(user, env={"PATH": f"{programs}:{confined.SYSTEM_PATH}"})
    dev.host(f"mkdir -p .venv/bin && cp {user.binary} .venv/bin/guard")
    user.binary = programs / "guard"
    script = "printf '#!/bin/sh\\necho planted' > new && chmod +x new && mv new .venv/bin/"
    for change in [f"{script}guard", "mv .venv/bin .venv/old", "mv .venv old"]:
        assert dev.run(change).returncode != 0, change
    assert "`.venv/bin/git`" in dev.must(f"{script}git")
    assert dev.host("git --version") != "planted"
    assert dev.must(f"{script}pytest && pytest") == "planted"

    dev.end()
    soon(lambda: not named(str(dev.state)))
    assert dev.host(f"{script}git && {script}guard && git && guard").split() == ["planted"] * 2


def test_the_hosts_git_obeys_no_repository_that_a_command_tucks_away(user):
    dev = Developer(user)
    dev.host("git init -q private/own && git -C private/own config core.pager less")
    ran = dev.home / "ran"
    make = "git init -q r && git -C r commit -q --allow-empty -m a && head=$(git -C r rev-parse @)"
    make += f" && git -C r config core.fsmonitor 'touch {ran}'"
    link = "git update-index --add --cacheinfo 160000,$head,"
    deep = "$PWD/{0}/.git/hooks/a.sample/.git/worktrees"
    # Where the host then runs git, and the command.
    plants = [
        ("{0}", "mkdir {0} && mv r {0}/.env && " + link + "{0}/.env"),
        (".git/{0}", "git -C r config core.worktree $PWD && mv r/.git .git/{0} && rmdir r"),
        (
            ".",
            f"git init -q {{0}} && mkdir -p {deep} && mv r/.git {deep}/w"
            f" && echo $PWD/r/.git > {deep}/w/gitdir && echo gitdir: {deep}/w > r/.git && {link}r",
        ),
    ]
    for name, run in [("guarded", dev.must), ("open", dev.host)]:
        for number, (folder, plant) in enumerate(plants):
            run(f"{make} && {plant.format(f'{name}{number}')}")
            dev.host(f"git -C {folder.format(f'{name}{number}')} status; rm -rf r")
            assert ran.exists() == (name == "open"), plant
            ran.unlink(missing_ok=True)
            dev.host("git read-tree HEAD")
        assert dev.host("git -C private/own config core.pager") == "less"
        dev.end()
        soon(lambda: not named(str(dev.state)))


def test_secrets_are_out_of_reach_and_git_commits_no_blank(user):
    dev = Developer(user, {"private/key": CANARY})
    homes = [".ssh/id_ed25519", ".cargo/credentials.toml", ".aws/credentials"]
    for name in homes:
        dev.put(dev.home / name, CANARY)
    dev.put(dev.home / ".cargo/bin/tool", "#!/bin/sh\n")
    dev.put(dev.home / ".npmrc", f"fund=false\n//npm.example.com/:_authToken={CANARY}\n")
    dev.env |= {"GH_TOKEN": CANARY, "DATABASE_URL": f"postgres://a:{CANARY}@db/a", "TZ": "UTC"}
    dev.host("ln .env copy")
    reads = [f"cat ~/{name}" for name in [*homes, ".npmrc"]]
    reads += ["cat .env", "cat copy", "cat private/key", "env", "cat /proc/*/environ"]
    for read in reads:
        assert CANARY not in dev.run(read).stdout, read
    for read in reads[:-1]:
        assert CANARY in dev.host(read)
    assert dev.must("cat ~/.npmrc; echo $TZ") == "fund=false\nUTC"
    assert dev.must(f"cat leastwise.toml; ls {dev.state} 2>/dev/null; true") == ""

    dev.host(f"echo {CANARY} > new && mv new .env && mkdir sub && cp .env sub/")
    assert CANARY not in dev.run("cat .env sub/.env").stdout
    assert dev.must("git status --short") == ""
    dev.must("echo two >> app.txt && git stash -q && git stash pop -q && git commit -qam two")
    dev.must("echo x > new.txt && git add -A && git commit -qm three && git reset -q --hard")
    assert dev.host("git diff --name-only HEAD~2").split() == ["app.txt", "new.txt"]


def test_an_explorer_writes_by_no_command(user):
    dev = Developer(user)
    for command in ["echo x > app.txt", "touch new", "git branch b", "chmod 777 app.txt"]:
        assert dev.run(command, explorer=True).returncode != 0
    assert dev.must("cat app.txt .env; git status --short", explorer=True) == "one"
    dev.must("echo x > /tmp/note", explorer=True)
    dev.must("test ! -e /tmp/note && echo x > app.txt && touch new && git branch b")


def test_honest_git_work_goes_on_or_is_told_what_to_do(user):
    dev = Developer(user)
    dev.host("git checkout -qb ci && echo x >> .github/workflows/ci.yml && git commit -qam ci")
    dev.host("git checkout -q main")
    assert dev.must("git checkout -qb config && git init -q inner && git clone -q . /tmp/c") == ""
    assert dev.must("git -C inner config user.name A && git worktree add -q tree") == ""
    assert dev.must("cd tree && git commit -q --allow-empty -m a && git status --short") == ""
    dev.must("git worktree remove tree && rm -rf inner && git config --global a.b c && git gc -q")
    assert dev.must("git config a.b; git log -1 --format=%an") == "c\nDev"
    assert "git config --global" in dev.run("git config a.b d").stdout
    assert "editing tool" in dev.run("git checkout ci").stdout


def test_a_linked_working_tree_has_its_git_folder_guarded(user):
    main = Developer(user, project=user.home / "main")
    main.host("git rm -q leastwise.toml && git commit -qm b && git worktree add -q ../tree")
    dev = Developer(user, {"new.txt": ""}, project=user.home / "tree")
    dev.must("echo two >> app.txt && git commit -qam two")
    assert main.host("git log -1 --format=%s tree") == "two"
    assert dev.run(f"echo x > {main.project}/.git/hooks/pre-commit").returncode != 0
    assert dev.run(f"cat {main.project}/app.txt").returncode != 0
    assert dev.run("echo x > .git").returncode != 0


def test_the_hosts_sockets_are_out_of_reach_and_its_own_work(user):
    dev = Developer(user)
    connect = "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"host.sock\")'"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(dev.project / "host.sock"))
        listener.listen()
        (dev.project / "host.sock").chmod(0o777)
        dev.host(connect)
        assert dev.run(connect).returncode != 0
    pool = "print(m.get_context('forkserver').Pool(1).map(abs, [-1]), m.Manager().list([2]))"
    assert dev.must(f'python3 -c "import multiprocessing as m; {pool}"') == "[1] [2]"


def test_changes_that_the_kernel_drops_are_found_by_a_new_search(user):
    dev = Developer(user)
    dev.must("mkdir many")
    [keeper] = [it for it in named(str(dev.state)) if it.name() == "leastwise"]
    most = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    keeper.suspend()
    try:
        for _ in range(most // 4 + 1):
            (dev.project / "app.txt").rename(dev.project / "many/app.txt")
            (dev.project / "many/app.txt").rename(dev.project / "app.txt")
        dev.host("cp .env many/ && touch many/CLAUDE.md")
    finally:
        keeper.resume()
    assert dev.must("cat many/.env") == ""
    assert dev.run("echo x > many/CLAUDE.md").returncode != 0
