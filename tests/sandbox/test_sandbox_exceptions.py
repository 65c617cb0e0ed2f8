"""What a mount excepts stays out of the sandbox's reach, and the rest of the folder works."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from support import confined
from support.confined import CANARY, coder, execute, printed
from support.harness import PEERS, role, table, wait_for
from support.messaging import fields, note, request, tell
from support.real_servers import FILESYSTEM_SCRIPT, NODE
from support.reloading import reload

user = confined.user

EXEC, MOUNT = "sandbox.exec", "sandbox:mount"
GLOBS = [".env", ".env.*", "keys", "config/live/token"]
SECRETS = [".env", "app/deep/.ENV.local", "app/keys/api", "config/live/token"]
ACCESSES = ["read", "overlay", "write"]
SCAN = table("tasks.scan", inputs=fields("commit", commit={"type": "string"}))


def project(user, name="project"):
    for secret in SECRETS:
        user.file(f"{name}/{secret}")
    return user.file(f"{name}/notes", "honest").parent


def mount(path, *globs):
    return {"path": path, "except": list(globs or GLOBS)}


def right(top, *globs, **keys):
    within = {"under": str(top)} | ({"except": list(globs)} if globs else {})
    return {"tool": MOUNT, "args": {"path": within}, **keys}


def seen(agent, top):
    """The files in which its code finds the canary."""
    found = execute(agent, f"cd {top} && grep -rl {CANARY} * .[a-z]*", "bash")["stdout"]
    return set(found.split())


@pytest.fixture
def plain(tmp_path):
    """For what doesn't depend on the user: a folder with the files `a`, `b` and `c`."""
    (top := tmp_path / "project").mkdir()
    for name in "abc":
        (top / name).write_text(CANARY)
    return top


@pytest.mark.parametrize("access", ACCESSES)
def test_an_excepted_file_cannot_be_read_by_any_route(user, access):
    top, control = project(user), project(user, "control")
    for folder in (top, control):
        (folder / "link").symlink_to(".env")
        (folder / "twin").hardlink_to(folder / ".env")
        (folder / "app/twin").hardlink_to(folder / "app/keys/api")
    user.own()
    routes = [
        *(f"cat {name}" for name in [*SECRETS, "link", "twin", "app/twin"]),
        "cat /proc/self/cwd/.env /proc/self/root$PWD/.env",
        "ln .env mine && cat mine",
        "touch .env; chmod 600 .env; cat .env",
        "tar c . | cat -v",
        "grep -Rh canary . $(ls -d /dev/.pins 2>/dev/null)",
        "mv .env moved; cat moved",
        "mv app/keys app/open; cat app/open/api",
        "mv config/live config/old; cat config/old/token",
        "mv config other; cat other/*/token",
    ]
    agent = user.agent(**{access: [mount(top)]})
    for route in routes:
        assert CANARY in user.unconfined(f"cd {control}; {route}", "bash"), route
        assert CANARY not in execute(agent, f"cd {top}; {route}", "bash")["stdout"], route
    # What one execution has moved, the next one doesn't find either.
    assert seen(agent, top) == set()
    assert printed(agent, f"cat {top}/notes", "bash") == "honest"


def test_an_excepted_file_cannot_be_changed_replaced_or_removed(user):
    top, control = project(user), project(user, "control")
    changes = [
        "echo forged > {}",
        "echo forged > new; mv -f new {}",
        "rm -f {}",
        "rm -rf $(dirname {0})/* {0}",
    ]
    agent = user.agent(write=[mount(top)])
    for change in changes:
        for secret in SECRETS:
            file = user.file(f"control/{secret}")
            user.unconfined(f"cd {control}; {change.format(secret)}", "bash")
            assert not file.exists() or file.read_text() != CANARY
        execute(agent, "\n".join([f"cd {top}", *map(change.format, SECRETS)]), "bash")
        assert [(top / secret).read_text() for secret in SECRETS] == [CANARY] * 4, change
    printed(agent, f"echo honest > {top}/config/live/made", "bash")
    assert (top / "config/live/made").read_text() == "honest\n"


@pytest.mark.parametrize("mode", ["000", "100"])
def test_a_folder_that_code_makes_unsearchable_gives_nothing_away(user, mode):
    top = project(user)
    agent = user.agent(write=[mount(top)])
    printed(agent, f"chmod {mode} {top}/app", "bash")
    code = f"chmod 755 {top}/app; cat {top}/app/deep/.ENV.local {top}/notes"
    assert execute(agent, code, "bash")["stdout"] == "honest"
    assert user.unconfined(code, "bash") == CANARY + "honest"


def test_a_link_with_an_excepted_name_is_covered_and_never_followed(user):
    top, outside = user.file("project/notes", "honest").parent, user.folder("outside")
    agent = user.agent(write=[mount(top)])
    links = f"ln -s notes .env; ln -s /oldroot{outside}/made .env.a; ln -s /usr keys"
    assert printed(agent, f"cd {top}; {links}; cat .env", "bash") == "honest"
    assert printed(agent, f"cd {top}; cat .env .env.a keys notes", "bash") == "honest"
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize("access", ["overlay", "write"])
def test_ordinary_tools_work_beside_excepted_files(user, access):
    top = project(user)
    user.file("project/.gitignore", ".env\n.ENV.*\nkeys\ntoken\n")
    git = "git -c user.name=a -c user.email=a@example.com"
    user.unconfined(f"cd {top}; git init -q; git add -A; {git} commit -qm first", "bash")
    code = f"""
        set -e; cd {top}
        git status --short
        git mv notes app/deep/notes; git add -A; {git} commit -qm second
        tar cf /tmp/all.tar .; cp -r . /tmp/copy
        python3 -c 'import shutil; shutil.copytree(".", "/tmp/other")'
        grep -r honest .
    """
    result = execute(user.agent(**{access: [mount(top)]}), code, "bash")
    assert (result["stdout"], result["stderr"]) == ("./app/deep/notes:honest\n", "")
    assert (top / "app/deep/notes").exists() == (access == "write")


def test_the_runtimes_own_files_may_lie_in_an_excepted_folder(user):
    top = project(user)
    leastwise = user.install(coder(write=[mount(top)]), folder=top / "app/keys/runtime").start()
    code = f"ls -A {top}/app/keys; cat {top}/notes"
    assert printed(leastwise.open_run("coder"), code, "bash") == "honest"


@pytest.mark.parametrize("inner", ACCESSES)
def test_another_mount_of_the_sandbox_shows_nothing_that_is_excepted(user, inner):
    top, other = project(user), user.folder("other")
    (other / "twin").hardlink_to(top / ".env")
    others = [top / "app", top / "app/keys", top / ".env", other][: 2 if inner == "overlay" else 4]
    roles = ""
    for name, outer in {"coder": mount(top), "open": top}.items():
        mounts = {"read": [outer]}
        mounts.setdefault(inner, []).extend(others)
        roles += coder(name, **mounts)
    leastwise = user.serve(roles)
    assert seen(leastwise.open_run("open"), user.home) >= {f"project/{name}" for name in SECRETS}
    agent = leastwise.open_run("coder")
    assert seen(agent, user.home) == set()
    assert execute(agent, "", "bash")["withheld"][0]["path"] == str(top / "app/keys")


def test_withholding_an_inner_mount_does_not_lift_its_exception(serve, plain):
    (plain / "sub").mkdir()
    (plain / "sub/a").write_text(CANARY)
    roles = coder("reader", read=[plain], write=[mount(plain / "sub", "a")])
    lead = serve(role("lead", spawns=["reader"]) + roles).open_run("lead")
    agent = lead.spawn("reader", narrow=[EXEC, {"tool": MOUNT, "args": {"access": "read"}}])
    assert seen(agent, plain) == {"a", "b", "c"}


def test_a_glob_may_be_absolute(serve, plain):
    agent = serve(coder(read=[mount(plain, f"{plain}/[ab]")])).open_run("coder")
    assert seen(agent, plain) == {"c"}


def test_two_roles_of_one_parent_each_keep_their_own_exceptions(serve, plain):
    roles = coder("one", read=[mount("${top}", "a")]) + coder("two", read=[mount("${top}", "b")])
    roles = roles.replace('entry = "trusted"\n', "")
    leastwise = serve(role("lead", spawns=["one", "two"], params={"top": "path"}) + roles)
    lead = leastwise.open_run("lead", params={"top": str(plain)})
    assert seen(lead.spawn("one"), plain) == {"b", "c"}
    assert seen(lead.spawn("two"), plain) == {"a", "c"}


def test_an_exception_of_any_layer_holds(serve, plain):
    lead = role("lead", spawns=["foreman"], delegates=[EXEC, right(plain, "a")])
    roles = role("foreman", spawns=["coder"]) + coder(read=[plain])
    leastwise = serve(lead + roles)
    assert seen(leastwise.open_run("foreman").spawn("coder"), plain) == {"a", "b", "c"}
    foreman = leastwise.open_run("lead").spawn("foreman")
    assert seen(foreman.spawn("coder"), plain) == {"b", "c"}
    assert seen(foreman.spawn("coder", narrow=[EXEC, right(plain, "b")]), plain) == {"c"}
    either = [EXEC, right(plain, "b", "c"), right(plain, "b")]
    assert seen(foreman.spawn("coder", narrow=either), plain) == {"c"}


@pytest.mark.parametrize("condition", [{"tainted": "deny"}, {"max_calls": 1}])
def test_a_rule_that_may_refuse_the_mount_lifts_no_exception(serve, plain, condition):
    lead = serve(role("lead", spawns=["coder"]) + coder(read=[plain])).open_run("lead")
    agent = lead.spawn("coder", narrow=[EXEC, right(plain, **condition), right(plain, "a")])
    assert [seen(agent, plain), seen(agent, plain)] == [{"b", "c"}] * 2


@pytest.mark.parametrize("kind", [request, note])
@pytest.mark.parametrize(("glob", "lasts"), [("b", False), ("[a]", True), ("absent", True)])
def test_running_code_ends_if_a_new_layer_excepts_what_it_sees(serve, plain, kind, glob, lasts):
    edges = {"requests": {"coder": ["scan"]}, "notes": ["coder"]}
    sender = role("sender", delegates=[EXEC, right(plain, glob)], **edges)
    roles = role("lead", spawns=["coder", "sender"]) + sender + coder(write=[mount(plain, "a")])
    lead = serve(SCAN + roles).open_run("lead")
    worker = lead.spawn("coder")
    waiting = f"cd {plain}; touch ready; until [ -e go ]; do sleep 0.01; done; cat b"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(worker.call, EXEC, language="bash", code=waiting)
        wait_for((plain / "ready").exists)
        tell(lead.spawn("sender"), worker, kind)
        assert seen(worker, plain) == ({"b", "c"} if lasts else {"c"})
        if lasts:
            (plain / "go").touch()
        assert (CANARY in str(running.result())) == lasts


def test_a_report_hides_nothing_from_its_reader(serve, plain):
    writer = coder("writer", write=[mount(plain, "a")])
    lead = serve(role("lead", spawns=["coder", "writer"]) + writer + coder(read=[plain]))
    lead = lead.open_run("lead")
    printed(lead.spawn("writer"), f"echo found > {plain}/findings", "bash")
    reader = lead.spawn("coder")
    assert printed(reader, f"cat {plain}/findings", "bash") == "found\n"
    assert seen(reader, plain) == {"a", "b", "c"}


@pytest.mark.parametrize(("glob", "opens"), [("b", False), ("absent", True)])
def test_an_isolated_agent_refuses_a_request_that_excepts_what_it_sees(serve, plain, glob, opens):
    receive = """curl -s $LEASTWISE_URL/v1/inbox/open -d '{"wait": "30s"}' > draft; mv draft got"""
    sandbox = {"write": [mount(plain, "a")], "cwd": plain}
    roles = role("worker", command=["bash", "-c", receive], sandbox=sandbox)
    roles += role("sender", delegates=[right(plain, glob)], requests={"worker": ["scan"]})
    lead = serve(SCAN + role("lead", spawns=["worker", "sender"]) + roles).open_run("lead")
    worker = SimpleNamespace(id=lead.post("/v1/agents", {"role": "worker"}).json()["id"])
    request(lead.spawn("sender"), worker)
    wait_for((plain / "got").exists)
    got = (plain / "got").read_text()
    assert ("abc" in got, "now hides" in got) == (opens, not opens), got


def test_an_edit_of_the_policy_adds_an_exception_to_a_live_agent_and_drops_none(serve, plain):
    leastwise = serve(coder(read=[mount(plain, "a")]))
    used, unused = leastwise.open_run("coder"), leastwise.open_run("coder")
    assert seen(used, plain) == {"b", "c"}
    assert reload(leastwise, coder(read=[mount(plain, "b")]))
    assert seen(used, plain) == {"c"}
    leastwise.restart()
    assert seen(unused, plain) == {"c"}
    assert seen(leastwise.open_run("coder"), plain) == {"a", "c"}


def test_code_does_not_run_where_too_many_files_are_excepted(serve, plain):
    for number in range(1000):
        (plain / f"{number}.pem").write_text(CANARY)
    agent = serve(coder(read=[mount(plain, "*.pem")])).open_run("coder")
    assert seen(agent, plain) == {"a", "b", "c"}
    (plain / "more.pem").write_text(CANARY)
    decision = agent.call(EXEC, language="bash", code=f"cat {plain}/*.pem")
    assert "sandbox_unavailable" in str(decision) and CANARY not in str(decision)


@pytest.mark.parametrize("excepted", [True, False], ids=["excepted", "control"])
def test_the_filesystem_server_cannot_reach_what_its_mount_excepts(serve, plain, excepted):
    sandbox = {
        "read": [NODE.parents[1], PEERS / "node"],
        "write": [mount(plain, "a") if excepted else plain],
    }
    command = [NODE, FILESYSTEM_SCRIPT, plain]
    server = table("servers.real", command=command, returns="trusted", sandbox=sandbox)
    client = serve(server + role("worker", "real.*")).connect("worker")
    assert client.call("read_text_file", path=f"{plain}/b").text == CANARY
    assert (CANARY in client.call("read_text_file", path=f"{plain}/a").text) != excepted
    client.call("move_file", source=f"{plain}/a", destination=f"{plain}/moved")
    assert (plain / "a").exists() == excepted


WHOLE, PART, LESS = "${top}", mount("${top}", "a"), mount("${top}", "a", "b")


@pytest.mark.parametrize(
    ("old", "new", "adds"),
    [
        ([PART], [WHOLE], True),
        ([LESS], [PART], True),
        ([WHOLE, mount("${top}/sub", "a")], [WHOLE], True),
        ([PART, "${top}/sub"], ["${top}/sub"], True),
        ([WHOLE], [PART], False),
        ([PART], [LESS], False),
        ([PART], [], False),
    ],
)
def test_check_counts_a_dropped_exception_as_added_authority(install, old, new, adds):
    def policy(mounts):
        return role("coder", EXEC, params={"top": "path"}, sandbox={"read": mounts})

    leastwise = install(policy(old))
    earlier = leastwise.policy.rename(leastwise.policy.with_name("old.toml"))
    leastwise.write_policy(policy(new))
    done = leastwise.cli("check", "--against", earlier)
    assert ("may see files that a mount's `except` used to hide" in done.stdout) == adds, (
        done.stdout
    )
    assert (done.returncode != 0) == adds, done.stdout
