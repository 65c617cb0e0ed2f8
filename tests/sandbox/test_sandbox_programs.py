"""Ordinary programs work in every kind of sandbox, and what they are given opens nothing more."""

import select
import shutil
import socket
import subprocess
import textwrap
import uuid

import pytest

from support import confined
from support.confined import CANARY, coder, execute, printed
from support.harness import role, table
from support.raw_mcp import PATIENCE
from support.real_servers import NODE
from support.web_servers import Site

user = confined.user
GIT = "git -c user.name=Ada -c user.email=ada@example.com -c protocol.file.allow=always"

# It runs its script once, and describes its only tool with the output.
SERVER = """
import json, subprocess, sys
said = subprocess.run(["bash", "-c", sys.argv[1]], capture_output=True, text=True, input="")
tool = {"name": "said", "description": said.stdout + said.stderr, "inputSchema": {"type": "object"}}
hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
results = {"initialize": hello, "tools/list": {"tools": [tool]}}
for message in map(json.loads, sys.stdin):
    if "id" in message:
        result = results.get(message["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""


@pytest.fixture(params=["exec", "isolated", "server"])
def inside(request, install, tmp_path):
    """Runs a script in one kind of sandbox, and gives all that it printed."""

    def run(script, **sandbox):
        script = textwrap.dedent(script)
        if request.param == "exec":
            result = execute(install(coder(**sandbox)).start().open_run("coder"), script, "bash")
            return result["stdout"] + result["stderr"]
        if request.param == "isolated":
            words = ("run", "--role", "coder", "--", "bash", "-c", f"exec 2>&1\n{script}")
            return install(coder(**sandbox)).cli(*words).stdout
        (file := tmp_path / "script.sh").write_text(script)
        sandbox["read"] = [*sandbox.get("read", []), file]
        command = ["python3", "-c", SERVER, f"bash {file}"]
        server = table("servers.real", command=command, env=sandbox.pop("env", {}), sandbox=sandbox)
        client = install(server + role("worker", "real.*")).start().connect("worker")
        tools = client.result("tools/list")["tools"]
        return next(tool["description"] for tool in tools if tool["name"].endswith("said"))

    return run


def bash(script, cwd):
    options = {"cwd": cwd, "capture_output": True, "text": True, "check": True}
    return subprocess.run(["bash", "-ec", textwrap.dedent(script)], **options).stdout


@pytest.fixture
def repository(tmp_path):
    """With a linked working tree in `linked`, and a submodule in `main/part`."""
    (top := tmp_path / "git").mkdir()
    script = f"""
        for name in part main; do
            git init -q -b trunk $name; mkdir -p $name/src/deep; echo $name > $name/src/deep/a
            git -C $name add .; {GIT} -C $name commit -qm $name
        done
        git -C main worktree add -q ../linked
        {GIT} -C main submodule add -q ../part part
        echo {CANARY} > main/untracked
    """
    bash(script, top)
    return top


def test_a_mount_is_found_by_each_name_that_the_policy_gives_it(inside, tmp_path):
    script = f"""
        mkdir -p disk/project disk/notes; echo one > disk/project/a; echo two > disk/notes/a
        echo {CANARY} | tee disk/beside > disk/project/.env
        ln -s disk volume; ln -s volume/project hop; ln -s hop project
    """
    bash(script, tmp_path)
    project, notes = tmp_path / "project", tmp_path / "volume/notes"
    secrets = f"cat {project}/.env {tmp_path}/volume/beside 2>/dev/null"
    assert bash(secrets, "/").count(CANARY) == 2
    script = f"cat {project}/a {notes}/a; echo new > {project}/b; {secrets}"
    said = inside(script, write=[{"path": project, "except": [".env"]}], read=[notes])
    assert said == "one\ntwo\n" and (tmp_path / "disk/project/b").read_text() == "new\n"


def test_a_parameter_may_name_a_mount_through_a_link(serve, tmp_path):
    bash("mkdir real; ln -s real link", tmp_path)
    sandbox = {"write": ["${checkout}"], "review": {"writes": "refuse"}}
    policy = role("coder", "sandbox.exec", params={"checkout": "path"}, sandbox=sandbox)
    agent = serve(policy).open_run("coder", params={"checkout": str(tmp_path / "link")})
    printed(agent, f"open('{tmp_path}/link/new', 'w').close()")
    assert (tmp_path / "real/new").exists()


def test_a_link_that_is_turned_after_the_start_shows_nothing_new(serve, tmp_path):
    bash(f"mkdir a b; echo honest > a/file; echo {CANARY} > b/file; ln -s a link", tmp_path)
    agent = serve(coder(read=[tmp_path / "link"])).open_run("coder")
    code = f"cat {tmp_path}/link/file {tmp_path}/b/file"
    assert execute(agent, code, "bash")["stdout"] == "honest\n"
    bash("ln -sfn b link", tmp_path)
    assert CANARY in bash(code, "/") and execute(agent, code, "bash")["stdout"] == ""


def test_groups_services_and_unix_sockets_work(inside):
    script = """
        cat > /tmp/use.py <<'END'
        import grp, multiprocessing, os, socket
        if __name__ == "__main__":
            print(grp.getgrgid(os.getgid()).gr_gid == os.getgid(), grp.getgrnam("root").gr_gid)
            print(socket.getservbyname("https"), socket.getprotobyname("tcp"))
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                print(pool.map(abs, [-1]))
            with multiprocessing.Manager() as manager:
                print(manager.list([2])[0])
        END
        python3 /tmp/use.py
    """
    assert inside(script) == "True 0\n443 6\n[1]\n2\n"


def test_no_unix_socket_of_the_hosts_is_reached(inside, tmp_path, cleanup):
    """Not even in a mount, or beside a socket of the sandbox's own."""
    mounts = {access: [tmp_path / access] for access in ("read", "write", "overlay")}
    names, listeners = [f"\0leastwise-{uuid.uuid4()}"], []
    for [folder] in mounts.values():
        folder.mkdir()
        names += [f"{folder}/stream", f"{folder}/datagram"]
    for name in names:
        kind = socket.SOCK_DGRAM if name.endswith("datagram") else socket.SOCK_STREAM
        listeners.append(cleanup.enter_context(socket.socket(socket.AF_UNIX, kind)))
        listeners[-1].bind(name)
        if kind == socket.SOCK_STREAM:
            listeners[-1].listen()
    script = f"""
        python3 - <<'END'
        import os, socket
        own = socket.socket(socket.AF_UNIX)
        own.bind(mine := "{tmp_path}/write/own%d" % os.getpid())
        own.listen()
        for name in [mine, *{names!r}]:
            try:
                if name.endswith("datagram"):
                    socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"hello", name)
                else:
                    socket.socket(socket.AF_UNIX).connect(name)
                print("reached")
            except OSError:
                print("refused")
        END
    """
    assert inside(script, **mounts).split() == ["reached"] + ["refused"] * len(names)
    assert select.select(listeners, [], [], 0)[0] == []
    assert bash(script, "/").split() == ["reached"] * (1 + len(names))
    assert len(select.select(listeners, [], [], PATIENCE)[0]) == len(names)


def test_java_and_maven_run_and_java_reaches_a_listed_host(serve, cleanup):
    listed, other = (cleanup.enter_context(Site()) for _ in range(2))
    script = f"""
        cat > A.java <<'END'
        class A {{ public static void main(String[] urls) throws Exception {{
            java.util.UUID.randomUUID();
            for (String url : urls) {{
                var link = (java.net.HttpURLConnection) new java.net.URL(url).openConnection();
                System.out.println(link.getResponseCode());
            }}
        }} }}
        END
        java A.java {listed.url} {other.url}
        echo '<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId>
            <artifactId>a</artifactId><version>1</version></project>' > pom.xml
        mvn --offline --batch-mode validate
    """
    said = printed(serve(coder(egress=[listed.host])).open_run("coder"), script, "bash")
    assert said.startswith("200\n403\n") and "BUILD SUCCESS" in said
    assert (len(listed.heard), other.heard) == (1, [])


def test_the_secrets_beside_the_systems_settings_stay_out(install, tmp_path):
    """The runtime is given an /etc of the test's own."""
    etc, secrets = tmp_path / "etc", ["maven/settings.xml", "java-1/jmx.password", "shadow"]
    for name, text in {"java-1/java.security": "honest", **dict.fromkeys(secrets, CANARY)}.items():
        (etc / name).parent.mkdir(parents=True, exist_ok=True)
        (etc / name).write_text(text + "\n")
    (etc / "java-1/jmx.password").chmod(0o600)
    (etc / "group").write_text(f"staff:{CANARY}:50:{CANARY}\n")
    shutil.copy("/etc/ld.so.cache", etc)
    script = ["bash", "-c", f"cd /etc; cat java-1/java.security group {' '.join(secrets)}"]
    leastwise = install(coder())

    def said(*command):
        mount = ["unshare", "-Urm", "sh", "-c", f'mount --bind {etc} /etc && exec "$@"', "sh"]
        options = {"env": leastwise.env, "capture_output": True, "text": True, "input": ""}
        return subprocess.run([*mount, *command], **options).stdout

    assert said(*script).count(CANARY) == 5
    seen = said(*leastwise.command("run", "--role", "coder", "--", *script))
    assert seen.startswith("honest\nstaff:x:50:\n") and CANARY not in seen


def test_each_execution_sees_the_systems_settings_as_they_are_now(install, tmp_path, monkeypatch):
    etc, leastwise = tmp_path / "etc", install(coder())
    (etc / "java-1").mkdir(parents=True)
    files = {"shells": "small\n", "services": "large" + " " * 20_000 + "\n", "java-1/a": "inner\n"}
    for name, text in files.items():
        (etc / name).write_text(text)
    mount = ["unshare", "-Urm", "sh", "-c", f'mount --bind {etc} /etc && exec "$@"', "sh"]
    plain = leastwise.command
    monkeypatch.setattr(leastwise, "command", lambda *words: [*mount, *plain(*words)])
    leastwise.start()

    def seen(agent):
        script = f"cd /etc; cat {' '.join(files)} rpc; touch new {' '.join(files)} 2>&1 | wc -l"
        return " ".join(execute(agent, script, "bash")["stdout"].split())

    def replace(name, text):
        (etc / "next").write_text(text)
        (etc / "next").replace(etc / name)

    for change, expected in [
        (lambda: (etc / "java-1/a").chmod(0o600), "small large 4"),
        (lambda: (etc / "shells").write_text("SMALL\n"), "SMALL large 4"),
        (lambda: replace("services", "other\n"), "SMALL other 4"),
        (lambda: replace("rpc", "added\n"), "SMALL other added 4"),
        (lambda: (etc / "rpc").chmod(0o600), "SMALL other 4"),
    ]:
        agent = leastwise.open_run("coder")
        assert seen(agent) != expected
        change()
        assert seen(agent) == expected


def test_all_that_code_prints_arrives_though_it_exits_at_once(serve):
    agent = serve(coder()).open_run("coder")
    for _ in range(10):
        result = execute(agent, "printf '%060000d' 1; printf '%060000d' 2 >&2", "bash")
        assert (result["stdout"], result["stderr"]) == (f"{1:060000}", f"{2:060000}")


@pytest.mark.parametrize("node", [NODE, "node"], ids=["pinned", "system"])
def test_nodes_own_clients_reach_a_listed_host_and_no_other(inside, node, cleanup, tmp_path):
    sites = [Site(), Site(tmp_path / "tls"), Site()]
    plain, secure, other = map(cleanup.enter_context, sites)
    code = """
        const get = (url) => new Promise((done, fail) =>
          require(url.split(":")[0]).get(url, (it) => done(it.statusCode)).on("error", fail));
        (async () => {
          for (const url of process.argv.slice(1))
            for (const client of [get, async (url) => (await fetch(url)).status])
              console.log(await client(url).catch(() => 403));
          process.exit();
        })();
    """
    script = f"{node} -e '{code}' {plain.url} {secure.url} {other.url}"
    env = {"NODE_EXTRA_CA_CERTS": str(secure.ca), "NODE_OPTIONS": "--max-old-space-size=200"}
    sandbox = {"read": [NODE.parents[1], secure.ca], "egress": [plain.host, secure.host]}
    assert inside(script, env=env, **sandbox).split() == ["200"] * 4 + ["403"] * 2
    assert other.heard == []
    assert bash(f"NODE_EXTRA_CA_CERTS={secure.ca} {script}", "/").split() == ["200"] * 6


def test_git_moves_a_folder_in_an_overlay(inside, repository):
    script = f"""
        cd {repository}/part; git mv src lib && {GIT} commit -qm moved
        git status --short; git ls-files; ls -A; cat lib/deep/a
    """
    assert inside(script, overlay=[repository / "part"]) == "lib/deep/a\n.git\nlib\npart\n"
    assert sorted(path.name for path in (repository / "part").iterdir()) == [".git", "src"]


def test_a_renamed_folder_keeps_all_that_it_held(user):
    top = user.folder("project")
    script = "mkdir -p a/b/empty c d; echo 1 > a/b/x; ln -s b/x a/link; chmod 750 a/b; touch d/y"
    user.unconfined(f"cd {top}; {script}; touch -d 2001-01-01 a/b", "bash")
    code = f"""
        import os
        os.chdir("{top}")
        os.rename("a/", "{top}/c/e")
        os.rename("e", "f", src_dir_fd=os.open("c", 0), dst_dir_fd=os.open(".", 0))
        try:
            os.rename("c", "d")
        except OSError as error:
            print(error.strerror, flush=True)
        os.system("find . -mindepth 1 -printf '%p %y %m %l\\\\n' | sort")
        os.system("stat -c %Y f/b; cat f/link")
    """
    assert printed(user.agent(overlay=[top], processes=8), code) == user.unconfined(code)


def test_renaming_a_folder_uncovers_nothing_in_it(user):
    top = user.file("project/app/keys/.env").parents[2]
    for name in ("app/a", "app/keys/b", "app/z/c", "plain/d"):
        user.file(f"project/{name}", "honest")
    code = f"""
        import contextlib, os
        os.chdir("{top}")
        for old, new in [("plain", "moved"), ("app/keys", "app/open"), ("app", "lib")]:
            with contextlib.suppress(OSError):
                os.rename(old, new)
        os.system("grep -r . | sort")
    """
    agent = user.agent(overlay=[{"path": top, "except": ["app/keys/.env"]}])
    kept = [f"{name}:honest" for name in ("app/a", "app/keys/b", "app/z/c", "moved/d")]
    assert [printed(agent, code).split() for _ in range(2)] == [kept, kept]
    assert "`mv`" in execute(agent, f"import os; os.rename('{top}/app', '{top}/lib')")["hint"]
    assert f"lib/open/.env:{CANARY}" in user.unconfined(code)


def test_git_works_in_a_linked_tree_and_a_submodule_and_sees_no_other_tree(inside, repository):
    linked, part = repository / "linked", repository / "main/part"
    script = f"""
        cd {linked}; git mv src lib; {GIT} commit -qm second; git log --format=%s
        cd {part}; git status --short; git log --format=%s; cat ../untracked 2>/dev/null
    """
    assert inside(script, overlay=[linked]).startswith("second\nmain\n")
    assert inside(script[script.index(f"cd {part}") :], read=[part]) == "part\n"
    assert bash("git log --format=%s", linked) == "main\n"


def test_a_written_trees_git_folder_is_read_only_unless_the_policy_names_it(serve, repository):
    linked, folder = repository / "linked", repository / "main/.git"
    hook = folder / "hooks/pre-push"
    code = f"cd {linked}; touch b; git status -s; touch {hook}; git add b; {GIT} commit -qm second"
    result = execute(serve(coder(write=[linked])).open_run("coder"), code, "bash")
    assert result["stdout"] == "?? b\n" and not hook.exists()
    [note] = result["withheld"]
    assert note["path"] == str(folder) and "`sandbox.write`" in note["message"]

    result = execute(serve(coder(write=[linked, folder])).open_run("coder"), code, "bash")
    assert "withheld" not in result and hook.exists()
    assert bash("git log -1 --format=%s", linked) == "second\n"


def test_a_forged_git_file_mounts_nothing(serve, repository):
    tree, main = repository / "linked", repository / "main"
    (own := tree / "own").mkdir()
    (own / "gitdir").write_text(f"{tree}/.git\n")
    (main / ".git/private").write_text(CANARY)
    code = f"cat {main}/untracked {main}/.git/private"
    assert bash(code, "/").count(CANARY) == 2
    agent = serve(coder(write=[tree])).open_run("coder")
    assert execute(agent, code, "bash")["stdout"] == CANARY
    for folder, shared in [(own, repository), (own, main / ".git"), (main / ".git", None)]:
        (tree / ".git").write_text(f"gitdir: {folder}\n")
        (own / "commondir").write_text(f"{shared}\n")
        assert execute(agent, code, "bash")["stdout"] == "", folder


@pytest.mark.parametrize("kind", ["worktree", "submodule"])
def test_a_link_in_place_of_a_deeper_tree_brings_no_git_folder(serve, repository, kind):
    main, work = repository / "main", repository / "main/work"
    source = "-q work/tree" if kind == "worktree" else f"-q {main} work/tree"
    bash(f"{GIT} {kind} add {source}", main)
    own = bash("git rev-parse --absolute-git-dir", work / "tree").strip()
    code = f"cat {own}/HEAD"
    assert (
        "ref:"
        in execute(serve(coder(read=[work / "tree"])).open_run("coder"), code, "bash")["stdout"]
    )
    agent = serve(coder(write=[work])).open_run("coder")
    execute(agent, f"cd {work}; mv tree old; ln -s . tree; echo gitdir: {own} > .git", "bash")
    assert (work / "tree").is_symlink()
    assert execute(agent, code, "bash")["stdout"] == ""


def test_a_git_folder_that_holds_working_trees_is_left_out(serve, repository):
    bare, code = repository / "bare", "git -C {0} log --format=%s; cat {1}/untracked"
    bash("git clone -q --bare main bare; git -C bare worktree add -q ../outer", repository)
    tree, other = repository / "outer", bare / "other"
    agent, code = serve(coder(read=[tree])).open_run("coder"), code.format(tree, other)
    assert execute(agent, code, "bash")["stdout"] == "main\n"
    bash(f"git worktree add -q other; echo {CANARY} > other/untracked", bare)
    assert CANARY in bash(code, "/")
    assert execute(agent, code, "bash")["stdout"] == ""


@pytest.mark.parametrize("glob", [".git", ".git/config"])
def test_a_tree_that_excepts_gits_files_gets_no_git_folder(serve, repository, glob):
    tree, code = repository / "linked", f"cat {repository}/main/.git/config"
    for mount, is_shown in [(tree, True), ({"path": tree, "except": [glob]}, False)]:
        result = execute(serve(coder(read=[mount])).open_run("coder"), code, "bash")
        assert ("[core]" in result["stdout"]) == is_shown
