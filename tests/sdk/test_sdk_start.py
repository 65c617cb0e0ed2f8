"""Starting a runtime or connecting to one, and what the client does when the other side fails."""

import contextlib
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import traceback

import leastwise
import psutil
import pytest

from support.harness import BINARY, ROOT, is_running, role, table, wait_for

POLICY = table("servers.app.tools.look", effect="read", other=["name"]) + role("lead", "app.look")


@pytest.fixture
def policy(tmp_path, monkeypatch):
    monkeypatch.setenv("LEASTWISE_BIN", str(BINARY))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "states"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "leastwise.toml").write_text(f"version = 1\n{POLICY}")
    return tmp_path / "leastwise.toml"


@pytest.fixture
def stranger(cleanup):
    """stranger(answer): a listener that answers each request so, and the requests that it got."""

    def stranger(answer):
        listener, heard = cleanup.enter_context(socket.create_server(("127.0.0.1", 0))), []
        cleanup.callback(listener.shutdown, socket.SHUT_RDWR)

        def serve():
            with contextlib.suppress(OSError):
                while True:
                    with listener.accept()[0] as connection:
                        heard.append(connection.recv(65536))
                        connection.sendall(answer(heard[-1]))

        threading.Thread(target=serve, daemon=True).start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}", heard

    return stranger


def test_the_default_state_folder_is_the_one_that_the_commands_use(policy):
    with leastwise.start(policy) as runtime, runtime.run("lead") as lead:
        log = subprocess.run([BINARY, "log"], capture_output=True, text=True)
    assert lead.id in log.stdout


def test_leaving_the_block_stops_the_runtime(policy):
    before = set(psutil.Process().children())
    with leastwise.start(policy, "state") as runtime:
        [process] = set(psutil.Process().children()) - before
        lead = runtime.run("lead")
    assert not process.is_running()
    ran = []
    with pytest.raises(leastwise.Unavailable):
        lead.tool("app.look")(lambda name: ran.append(name))("menu")
    assert ran == []


def test_the_runtime_dies_with_a_killed_parent_although_a_fork_lives_on(policy):
    program = (
        "import leastwise, os, sys\n"
        "runtime = leastwise.start(state='state')\n"
        "if os.fork(): print(flush=True)\n"
        "sys.stdin.read()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children()
        runtime, fork = sorted(children, key=lambda child: "serve" not in child.cmdline())
        parent.send_signal(signal.SIGKILL)
        wait_for(lambda: not is_running(runtime.pid))
        assert is_running(fork.pid)


def test_a_fork_shares_no_connection_and_its_exit_ends_nothing(policy):
    program = """
import asyncio, leastwise, os, sys
with leastwise.start(state="state") as runtime, runtime.run("lead") as lead:
    look = lead.tool("app.look")(lambda name: name)
    describe = leastwise.aio.Agent(lead).describe
    asyncio.run(describe())
    child = os.fork()
    assert all(f"{child}-{n}" in look(f"{child}-{n}") for n in range(100))
    asyncio.run(describe())
    if not child:
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    print(lead.describe()["status"])
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout == "active\n", ran.stderr


def test_a_broken_policy_is_an_error_with_the_runtimes_own_words(policy):
    policy.write_text("version = 1\n[roles.lead]\nalow = []\n")
    with pytest.raises(leastwise.Error, match=r"(?s)leastwise.toml:3.*did you mean `allow`"):
        leastwise.start(policy, "state")


def test_a_missing_binary_is_named(policy, monkeypatch):
    monkeypatch.setenv("LEASTWISE_BIN", str(policy.parent / "absent"))
    with pytest.raises(leastwise.Error, match=r"can't run .*absent"):
        leastwise.start(policy, "state")


def test_a_connection_outlasts_a_restart_and_leaves_the_runtime_running(install):
    server = install(POLICY).start()
    with leastwise.connect(server.url, state=server.state) as runtime:
        lead = runtime.run("lead")
        server.stop()
        command = server.command("serve", "--listen", server.url.removeprefix("http://"))
        server.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        server.process.stdout.readline()
        assert lead.describe()["status"] == "active"
    with leastwise.connect(server.url) as keyless:
        assert keyless.attach(lead.credential).id == lead.id
        with pytest.raises(leastwise.Error, match="host_key"):
            keyless.run("lead")
        with pytest.raises(leastwise.Error, match="approver_key"):
            keyless.approvals()


def test_no_request_goes_through_a_proxy(policy, stranger, monkeypatch):
    proxy, heard = stranger(lambda _: b"")
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with leastwise.start(policy, "state") as runtime, runtime.run("lead") as lead:
        assert lead.role == "lead"
    assert heard == []


@pytest.mark.parametrize(
    "answer",
    [
        lambda _: b"",
        lambda request: request.replace(b"\r\n", b" "),
        lambda _: b"HTTP/1.1 307 Moved\r\nLocation: /again\r\nContent-Length: 0\r\n\r\n",
        lambda request: b"HTTP/1.1 502 Bad Gateway\r\n\r\n" + request,
    ],
    ids=["hangs up", "echoes", "redirects", "is a failing proxy"],
)
def test_a_request_is_sent_once_and_its_failure_shows_no_credential(stranger, answer):
    url, heard = stranger(answer)
    key = os.urandom(8).hex()
    with pytest.raises(leastwise.Unavailable) as failure:
        leastwise.connect(url, host_key=key).run("lead")
    assert [key.encode() in request for request in heard] == [True]
    report = traceback.TracebackException(failure.type, failure.value, failure.tb.tb_next)
    assert key not in "".join(report.format())


def test_a_credential_shows_in_no_repr_error_or_pickle(policy):
    with leastwise.start(policy, "state") as runtime, runtime.run("lead") as lead:
        keys = [
            (policy.parent / f"state/{n}.key").read_text().strip() for n in ("host", "approver")
        ]
        shown = repr([runtime, lead, vars(runtime), vars(lead), leastwise.aio.Agent(lead)])
        with pytest.raises(leastwise.Error) as bad:
            runtime.attach(f"{lead.credential}\r\nX-Other: 1")
        with pytest.raises(TypeError):
            pickle.dumps(vars(lead)["_credential"])
        assert not any(key in shown + str(bad.value) for key in [*keys, lead.credential])


@pytest.mark.parametrize("url", ["127.0.0.1:1", "ftp://localhost", "http://me:secret@localhost"])
def test_an_unusable_url_is_refused_and_not_repeated(url):
    with pytest.raises(leastwise.Error, match="URL") as bad:
        leastwise.connect(url)
    assert url not in str(bad.value)


def test_an_isolated_program_finds_its_agent_and_can_only_message_its_child(install):
    program = """
import json, leastwise
me = leastwise.current()
with me.spawn("helper") as child:
    try:
        child.describe()
    except leastwise.Error as error:
        code = error.code
print(json.dumps([me.role, me.tool("app.look")(lambda name: name * 2)("ab"), code]))
"""
    readable = [ROOT / "python", sys.base_prefix]
    sandbox = {"read": readable, "env": {"PYTHONPATH": ROOT / "python"}}
    policy = POLICY + f"spawns = ['helper']\n{table('roles.lead.sandbox', **sandbox)}[roles.helper]"
    python = os.path.realpath(sys.executable)
    ran = install(policy).cli("run", "--role", "lead", "--", python, "-c", program)
    assert ran.returncode == 0, ran.stderr
    name, looked, code = json.loads(ran.stdout)
    assert (name, looked.splitlines()[1], code) == ("lead", "abab", "bad_setup")


def test_outside_an_isolated_agent_there_is_no_current_one(monkeypatch):
    monkeypatch.delenv("LEASTWISE_URL", raising=False)
    with pytest.raises(leastwise.Error, match="leastwise run"):
        leastwise.current()
