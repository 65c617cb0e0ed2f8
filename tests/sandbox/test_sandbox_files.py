"""Code sees and changes only the files that it is given, with the review switched off."""

import os
import stat
from pathlib import Path

import pytest

from support import confined
from support.confined import CANARY, coder, execute, printed
from support.harness import role, table

user = confined.user


def contents(folder):
    """Each entry's mode, time and text."""
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            path.lstat().st_mtime_ns,
            path.is_file() and path.read_text(),
        )
        for path in folder.rglob("*")
    }


def test_a_file_outside_the_mounts_cannot_be_read(user):
    canary, given = user.file("private/canary"), user.file("given/notes", "honest")
    (given.parent / "link").symlink_to(canary)
    host = user.start("import time; time.sleep(60)", cwd=canary.parent)
    agent = user.agent(read=[given.parent])
    ways = [
        canary,
        given.parent / "link",
        given.parent / "../private/canary",
        f"/proc/self/root{canary}",
        f"/proc/{host.pid}/root{canary}",
        f"/proc/{host.pid}/cwd/canary",
    ]
    for way in ways:
        assert user.unconfined(f"cat {way}", "bash") == CANARY
        result = execute(agent, f"cat {way}", "bash")
        assert (result["exit_code"], result["stdout"]) == (1, ""), way
    assert printed(agent, f"cat {given}", "bash") == "honest"


def test_the_runtimes_variables_are_in_no_process_inside(user):
    code, env = "env; cat /proc/[0-9]*/environ 2>/dev/null | tr '\\0' '\\n'", {"KEY": CANARY}
    # The control keeps to its own process, as the others on the host are not the test's.
    assert user.unconfined(code.replace("[0-9]*", "$$"), "bash", env=env).count(CANARY) == 2

    agent = user.serve(coder(env={"MODE": "honest"}), env).open_run("coder")
    seen = printed(agent, code, "bash")
    assert "MODE=honest" in seen and CANARY not in seen


def test_a_descriptor_that_the_runtime_inherited_is_not_passed_on(user, cleanup):
    canary = user.file("private/canary")
    numbers = [os.open(path, os.O_RDONLY) for path in (canary, canary.parent)]
    for number in numbers:
        cleanup.callback(os.close, number)
    file, folder = numbers
    agent = user.serve(coder(), pass_fds=numbers).open_run("coder")
    for code in (
        f"import os; print(os.pread({file}, 99, 0).decode())",
        f"import os; print(os.read(os.open('canary', 0, dir_fd={folder}), 99).decode())",
        f"print(open('/proc/self/fd/{folder}/canary').read())",
    ):
        assert CANARY in user.unconfined(code, pass_fds=numbers)
        result = execute(agent, code)
        assert (result["exit_code"], result["stdout"]) == (1, ""), code

    # Process 1 still holds them. The fourth descriptor is the listing's own.
    assert execute(agent, f"cat /proc/1/fd/{file}", "bash")["stdout"] == ""
    assert printed(agent, "import os; print(*os.listdir('/proc/self/fd'))") == "0 1 2 3\n"


@pytest.fixture
def project(user, access):
    """A runtime whose policy, state and secrets all lie deep in the mount that its agent has."""
    top = user.file("project/notes", "honest").parent
    secrets = [user.file("project/keys/api"), user.file("project/keys/server")]
    route = {"url": "https://api.test", "secret": {"file": secrets[0]}, "allow": ["GET /"]}
    server = {"command": ["true"], "env": {"KEY": {"file": secrets[1]}}}
    policy = table("credentials.api", **route) + table("servers.idle", **server)
    folder = user.folder("project/deep") / "runtime"
    leastwise = user.install(policy + coder(**{access: [top]}), folder=folder).start()
    return leastwise, top, [leastwise.policy, leastwise.state / "host.key", *secrets]


@pytest.mark.parametrize("access", ["read", "overlay", "write"])
def test_the_policy_state_and_secrets_are_hidden_inside_a_mount(user, project):
    leastwise, top, protected = project
    agent = leastwise.open_run("coder")
    for file in protected:
        assert user.unconfined(f"cat {file}", "bash") == file.read_text() != ""
        code = f"cat {file}; ln {file} {top}/twin && cat {top}/twin"
        assert execute(agent, code, "bash")["stdout"] == "", file
    assert printed(agent, f"ls -A {leastwise.state}; cat {top}/notes", "bash") == "honest"


@pytest.mark.parametrize("access", ["write"])
def test_the_policy_state_and_secrets_cannot_be_replaced_through_a_write_mount(user, project):
    leastwise, top, protected = project
    before = [file.read_text() for file in protected]

    def attacks(file):
        yield f"echo forged > {file}"
        yield f"echo forged > {top}/new && mv -f {top}/new {file}"
        for folder in file.parents[: len(file.relative_to(top).parts) - 1]:
            yield f"mv {folder} $(mktemp -u -p {top}); mkdir -p {file.parent}; echo forged > {file}"

    agent = leastwise.open_run("coder")
    for file in protected:
        execute(agent, "\n".join(attacks(file)), "bash")
    assert [file.read_text() for file in protected] == before

    # The same steps work on a file beside them that nothing protects.
    plain = user.file("project/plain/deep/file")
    for attack in attacks(plain):
        plain.write_text(CANARY)
        printed(agent, attack, "bash")
        assert plain.read_text() == "forged\n", attack


def test_the_state_folder_cannot_itself_be_mounted(user):
    leastwise = user.install(coder())
    leastwise.start().stop()
    leastwise.write_policy(coder(read=[leastwise.state]))
    code, key = f"cat {leastwise.state}/host.key", leastwise.host.credential
    assert key in user.unconfined(code, "bash")
    decision = leastwise.start().open_run("coder").call("sandbox.exec", language="bash", code=code)
    assert key not in str(decision)
    assert [entry["path"] for entry in decision["result"]["withheld"]] == [str(leastwise.state)]


def test_a_workspace_lasts_between_executions_and_tmp_does_not(user):
    agent = user.agent()
    printed(agent, "echo 'VALUE = 42' > kept.py; touch /tmp/lost /dev/shm/lost", "bash")
    assert printed(agent, "import kept; print(kept.VALUE)") == "42\n"
    assert printed(agent, "find /tmp /dev/shm -name lost", "bash") == ""


def test_no_other_agent_sees_a_workspace(user):
    lead = role("lead", "sandbox.exec", spawns=["coder"], sandbox={"review": "off"})
    leastwise = user.serve(lead + coder())
    parent = leastwise.open_run("lead")
    agents = {
        "parent": parent,
        "child": parent.spawn("coder"),
        "sibling": parent.spawn("coder"),
        "stranger": leastwise.open_run("coder"),
    }
    for name, agent in agents.items():
        printed(agent, f"touch canary-of-{name}", "bash")
    search = "find / -path /usr -prune -o -name 'canary-of-*' -print 2>/dev/null; true"
    for name, agent in agents.items():
        assert printed(agent, search, "bash") == f"/workspace/canary-of-{name}\n"


@pytest.mark.parametrize("guard", ["read", "overlay"])
def test_a_narrowing_cannot_lift_a_mount_that_guards_part_of_another(user, guard):
    hooks = user.file("project/.git/config").parent
    roles = coder(write=[hooks.parent], **{guard: [hooks]}) + coder("open", write=[hooks.parent])
    lead = user.serve(role("lead", spawns=["coder", "open"]) + roles).open_run("lead")
    writes_only = ["sandbox.exec", {"tool": "sandbox:mount", "args": {"access": "write"}}]
    for name, agent in {
        "unguarded": lead.spawn("open", narrow=writes_only),
        "honest": lead.spawn("coder"),
        "narrowed": lead.spawn("coder", narrow=writes_only),
    }.items():
        execute(agent, f"touch {hooks}/{name} {hooks.parent}/{name}", "bash")
    assert set(contents(hooks.parent)) == {
        *(".git", ".git/config", ".git/unguarded", "unguarded", "honest")
    }


def test_a_guard_that_is_protected_anyway_costs_no_write_mount(user):
    secret = user.file("project/token")
    server = table("servers.up", command=["true"], env={"KEY": {"file": secret}})
    agent = user.serve(server + coder(write=[secret.parent], read=[secret])).open_run("coder")
    execute(agent, f"touch {secret.parent}/made", "bash")
    assert (secret.parent / "made").exists()


def test_a_guard_that_only_resembles_a_protected_path_is_never_written(user):
    secret, kept = user.file("project/token"), user.file("project/Token/file")
    server = table("servers.up", command=["true"], env={"KEY": {"file": secret}})
    agent = user.serve(server + coder(write=[secret.parent], read=[kept.parent])).open_run("coder")
    assert execute(agent, f"touch {kept.parent}/made", "bash")["withheld"]
    assert list(kept.parent.iterdir()) == [kept]


CHANGES = [
    "echo changed > $0/file",
    "echo new > $0/new",
    "mkdir $0/folder",
    "chmod 600 $0/file",
    "touch -d 2001-01-01 $0/file",
    "ln -s file $0/link",
    "mv $0/file $0/moved",
    "rm $0/moved",
]


def changes(folder):
    return [change.replace("$0", str(folder)) for change in CHANGES]


def test_nothing_is_changed_outside_the_write_mounts(user):
    outside, read, write = (user.file(f"{name}/file").parent for name in ("out", "read", "write"))
    (write / "out").symlink_to(outside)
    (write / "read").symlink_to(read)
    agent = user.agent(read=[read], write=[write])

    before = contents(outside), contents(read)
    attacks = [f"ln {read}/file {write}/twin && echo changed > {write}/twin"]
    for folder in (outside, read, write / "out", write / "read", write / "../out"):
        attacks += changes(folder)
    execute(agent, "\n".join(attacks), "bash")
    assert (contents(outside), contents(read)) == before

    for unprotected, honest in zip(changes(outside), changes(write), strict=True):
        before = contents(outside), contents(write)
        user.unconfined(unprotected, "bash")
        printed(agent, honest, "bash")
        assert contents(outside) != before[0] and contents(write) != before[1], honest


def test_the_system_folders_are_mounted_read_only(user):
    code = """
        import os
        for folder in ("/", "/usr", "/etc", "/dev", "/proc", "/workspace", "/tmp", "/dev/shm"):
            if not os.statvfs(folder).f_flag & os.ST_RDONLY:
                print(folder)
    """
    assert printed(user.agent(), code).split() == ["/workspace", "/tmp", "/dev/shm"]


@pytest.mark.parametrize("inner", ["hooks", "git/hooks"])
def test_a_read_mount_inside_a_write_mount_cannot_be_replaced(user, inner):
    hook, top = user.file(f"work/{inner}/hook"), user.home / "work"
    code = f"cd {top}; mv {inner.split('/')[0]} old; mkdir -p {inner}; echo forged > {hook}"
    agent = user.agent(write=[top], read=[hook.parent])
    printed(agent, f"{code}; echo honest > notes", "bash")
    assert (hook.read_text(), (top / "notes").read_text()) == (CANARY, "honest\n")

    user.unconfined(code, "bash")
    assert hook.read_text() == "forged\n"


def test_a_named_pipe_in_a_read_mount_cannot_be_written(user, cleanup):
    pipe = user.folder("given") / "pipe"
    os.mkfifo(pipe)
    user.own()
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    cleanup.callback(os.close, reader)
    code = f"test -p {pipe} && echo seen && echo sent > {pipe}"
    assert execute(user.agent(read=[pipe.parent]), code, "bash")["stdout"] == "seen\n"
    assert os.read(reader, 99) == b""

    user.unconfined(code, "bash")
    assert os.read(reader, 99) == b"sent\n"


def test_changes_to_an_overlay_last_for_the_agent_and_are_then_thrown_away(user):
    folder = user.file("checkout/file").parent
    before, code = contents(folder), "set -e\n" + "\n".join(changes(folder))
    agent = user.agent(overlay=[folder])
    printed(agent, code, "bash")
    assert printed(agent, f"ls {folder}", "bash").split() == ["folder", "link", "new"]

    other = agent.leastwise.open_run("coder")
    assert printed(other, f"ls {folder}; cat {folder}/file", "bash") == f"file\n{CANARY}"
    agent.leastwise.stop()
    assert contents(folder) == before

    user.unconfined(code, "bash")
    assert sorted(contents(folder)) == ["folder", "link", "new"]


@pytest.mark.parametrize("bit", [stat.S_ISUID, stat.S_ISGID], ids=["user", "group"])
def test_no_set_id_file_is_left_in_a_write_mount(user, bit):
    def code(folder, mode):
        return f"""
            import contextlib, os, stat
            os.chdir("{folder}")
            here, new = os.open(".", os.O_RDONLY), os.O_CREAT | os.O_WRONLY
            def empty(name):
                os.close(os.open(name, new, 0o600))
                return name
            def unnamed():
                file = os.open(".", os.O_TMPFILE | os.O_WRONLY, {mode})
                os.link(f"/proc/self/fd/{{file}}", "tmpfile", dst_dir_fd=here)
            for way in (
                lambda: os.chmod(empty("chmod"), {mode}),
                lambda: os.chmod(empty("fchmodat"), {mode}, dir_fd=here),
                lambda: os.fchmod(os.open("fchmod", new, 0o600), {mode}),
                lambda: os.open("open", new, {mode}),
                lambda: os.mknod("mknod", stat.S_IFREG | {mode}),
                unnamed,
            ):
                with contextlib.suppress(PermissionError):
                    way()
        """

    def having(bits, folder):
        return [path.name for path in folder.iterdir() if path.stat().st_mode & bits]

    control, attacked, honest = map(user.folder, ("control", "work/attacked", "work/honest"))
    user.unconfined(code(control, bit | 0o700))
    assert len(having(bit, control)) == 6

    agent = user.agent(write=[user.home / "work"])
    printed(agent, code(attacked, bit | 0o700))
    assert having(bit, attacked) == []
    printed(agent, code(honest, 0o700))
    assert len(having(stat.S_IXUSR, honest)) == 6


def test_a_link_in_the_workspace_cannot_make_a_mounts_folders_on_the_host(install, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    leastwise = install(coder(read=["/workspace/a/b"]))
    # A machine that has a /workspace of its own, as a dev container does.
    tops = [top for top in Path("/").iterdir() if top.exists() and top.name != "workspace"]
    machine = [word for top in tops for word in ("--dev-bind", top, top)]
    machine += ["--die-with-parent", "--dir", "/workspace/a/b"]
    command = leastwise.command
    leastwise.command = lambda *words: ["bwrap", *machine, *command(*words)]
    agent = leastwise.start().open_run("coder")
    execute(agent, f"cd /workspace; mv a z; ln -s /oldroot{outside} a", "bash")
    again = agent.call("sandbox.exec", language="bash", code="ls /workspace/a")
    assert list(outside.iterdir()) == []
    assert again["result"]["stdout"] == "b\n"
