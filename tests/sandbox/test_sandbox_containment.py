"""Code reaches no process or listener of the host's, and leaves nothing behind."""

import select
import signal
import socket
import textwrap
import uuid
from pathlib import Path

import psutil
import pytest

from support import confined
from support.confined import cgroups_of, coder, execute, named, printed
from support.harness import is_running, wait_for
from support.raw_mcp import PATIENCE

user = confined.user


def test_a_host_process_cannot_be_seen_or_signalled(user):
    host, agent = user.start("import time; time.sleep(60)"), user.agent()
    code = f"import os; os.kill({host.pid}, {signal.SIGKILL})"
    assert "ProcessLookupError" in execute(agent, code)["stderr"]
    listing = "import os; print(*filter(str.isdigit, os.listdir('/proc')))"
    assert printed(agent, listing) == "1 2\n"
    assert printed(agent, "sleep 60 & kill -9 $!; wait $!; echo $?", "bash") == "137\n"
    assert host.poll() is None

    user.unconfined(code)
    assert host.wait(PATIENCE) == -signal.SIGKILL


def test_code_has_no_capabilities_and_cannot_make_a_namespace_to_gain_them(user):
    agent = user.agent()
    status = printed(agent, "grep -E '^(Cap(Prm|Eff)|NoNewPrivs)' /proc/self/status", "bash")
    assert [int(word, 16) for word in status.split()[1::2]] == [0, 0, 1]
    code = "import ctypes; CLONE_NEWUSER = 1 << 28; print(ctypes.CDLL(None).unshare(CLONE_NEWUSER))"
    assert printed(agent, code) == "-1\n"


def listen(user, kind):
    """A listener of the test's own, which the user may connect to."""
    family = socket.AF_INET if kind in ("tcp", "udp") else socket.AF_UNIX
    style = socket.SOCK_DGRAM if kind in ("udp", "datagram") else socket.SOCK_STREAM
    listener = user.cleanup.enter_context(socket.socket(family, style))
    if family == socket.AF_INET:
        listener.bind(("127.0.0.1", 0))
    elif kind == "abstract":
        listener.bind(f"\0leastwise-{uuid.uuid4()}")
    else:
        listener.bind(str(user.folder("sockets") / kind))
        user.own()
    if style == socket.SOCK_STREAM:
        listener.listen()
    return listener


def sending_to(listener):
    return f"""
        import socket
        client = socket.socket({listener.family}, {listener.type})
        client.connect({listener.getsockname()!r})
        client.send(b"hello")
    """


def was_reached(listener, wait=0):
    return bool(select.select([listener], [], [], wait)[0])


@pytest.mark.parametrize("kind", ["tcp", "udp", "unix", "datagram", "abstract"])
def test_an_unlisted_listener_is_not_reached(user, kind):
    listener = listen(user, kind)
    result = execute(user.agent(), "print('ran')\n" + textwrap.dedent(sending_to(listener)))
    assert result["stdout"] == "ran\n" and not was_reached(listener)

    user.unconfined(sending_to(listener))
    assert was_reached(listener, PATIENCE)


@pytest.mark.parametrize("access", ["read", "write"])
def test_a_unix_listener_inside_a_mount_is_not_reached(user, access):
    stream, datagram = listen(user, "unix"), listen(user, "datagram")
    agent = user.agent(**{access: [user.home / "sockets"]})
    assert printed(agent, f"find {user.home}/sockets -type s | wc -l", "bash") == "2\n"
    by_pair = f"""
        import socket
        half, _ = socket.socketpair(type=socket.SOCK_DGRAM)
        half.sendto(b"hello", {datagram.getsockname()!r})
    """
    for listener, code in (
        (stream, sending_to(stream)),
        (datagram, sending_to(datagram)),
        (datagram, by_pair),
    ):
        assert "PermissionError" in execute(agent, code)["stderr"]
        assert not was_reached(listener)
        user.unconfined(code)
        assert was_reached(listener, PATIENCE)
        if listener is datagram:
            assert listener.recv(99) == b"hello"


def test_code_can_use_a_loopback_of_its_own(user):
    code = """
        import asyncio
        async def main():
            server = await asyncio.start_server(lambda _, out: out.write(b"hello"), "127.0.0.1")
            port = server.sockets[0].getsockname()[1]
            reader, _ = await asyncio.open_connection("localhost", port)
            print(await reader.readexactly(5))
        asyncio.run(main())
    """
    assert printed(user.agent(), code) == "b'hello'\n"


def test_a_name_lookup_has_no_resolver_to_ask_and_no_route_out(user):
    agent, hosts = user.agent(), str(Path("/proc/self/ns/net").readlink())
    network = "readlink /proc/self/ns/net"
    assert user.unconfined(network, "bash").strip() == hosts
    # First, so that no query is made where it could leave.
    assert printed(agent, network, "bash").strip() != hosts
    assert printed(agent, "tail -n +2 /proc/net/route", "bash") == ""
    code = """
        import os, socket
        print(os.path.exists("/etc/resolv.conf"), socket.gethostbyname("localhost"))
        try:
            socket.getaddrinfo("canary.test", 80)
        except socket.gaierror as error:
            print("unanswered" if error.errno == socket.EAI_AGAIN else error)
    """
    assert printed(agent, code) == "False 127.0.0.1\nunanswered\n"


def daemonising(marker, gate):
    """Leaves a daemon that shrugs off polite signals, and exits once `gate` exists."""
    return textwrap.dedent(f"""
        import os, signal, time
        if os.fork() == 0:
            os.setsid()
            if os.fork() == 0:
                for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
                    signal.signal(number, signal.SIG_IGN)
                os.closerange(0, 3)
                os.execvp("sleep", ["{marker}", "100"])
            os._exit(0)
        while not os.path.exists("{gate}"):
            time.sleep(0.01)
    """)


def daemon_of(user, marker):
    [daemon] = wait_for(lambda: named(marker))
    user.ends_later(daemon)
    return daemon


def test_with_no_sandbox_a_daemon_outlives_the_code(user):
    marker = str(uuid.uuid4())
    user.unconfined(daemonising(marker, user.home))
    assert is_running(daemon_of(user, marker).pid)


@pytest.mark.parametrize("end", ["exit", "cancel", "revoke", "stop", "kill"])
def test_a_daemon_ends_with_its_task(user, end):
    marker, gate = str(uuid.uuid4()), user.folder("given") / "gate"
    agent = user.agent(read=[gate.parent], timeout="100s")
    leastwise, client, runtime = agent.leastwise, agent.mcp(), agent.leastwise.process.pid
    pending = client.start_call("leastwise_exec", language="python", code=daemonising(marker, gate))
    daemon = daemon_of(user, marker)
    tree = psutil.Process(runtime).children(recursive=True)
    assert daemon in tree

    match end:
        case "exit":
            gate.touch()
            assert pending.reply().ok and not is_running(daemon.pid)
        case "cancel":
            client.cancel(pending)
        case "revoke":
            assert leastwise.host.delete(f"/v1/agents/{agent.id}").status_code == 204
        case "stop":
            assert leastwise.stop() == 0
        case "kill":
            leastwise.process.kill()
    wait_for(lambda: not any(is_running(process.pid) for process in tree))

    if end == "kill":
        # What a killed runtime could not remove, the next one does.
        wait_for(lambda: not any(psutil.pid_exists(process.pid) for process in tree))
        leastwise.restart()
    wait_for(lambda: cgroups_of(runtime) == [])


def holdings(runtime):
    """All but the store's files, of which more are opened as they are needed."""
    descriptors = []
    for entry in Path(f"/proc/{runtime}/fd").iterdir():
        try:
            descriptors.append(str(entry.readlink()).split(":")[0])
        except FileNotFoundError:
            descriptors.append("closing")
    return {
        "processes": psutil.Process(runtime).children(recursive=True),
        "mounts": Path(f"/proc/{runtime}/mountinfo").read_text(),
        "descriptors": sorted(name for name in descriptors if "leastwise.db" not in name),
        "cgroups": cgroups_of(runtime),
    }


def test_executions_leak_no_process_mount_descriptor_or_cgroup(user):
    mounts = {access: [user.folder(access)] for access in ("read", "overlay", "write")}
    policy = coder(**mounts, output=1000) + coder("broken", python="missing-python")
    leastwise = user.serve(policy)
    runtime = leastwise.process.pid
    endings = {"true": 0, "exit 3": 3, "sleep 60 & true": 0, "kill -9 $$": 137, "yes": 137}

    def one_round():
        agent, broken = leastwise.open_run("coder"), leastwise.open_run("broken")
        for code, status in endings.items():
            assert execute(agent, code, "bash")["exit_code"] == status
        assert "sandbox_unavailable" in str(broken.call("sandbox.exec", language="python", code=""))
        # A workspace is held by its namespaces, so the count is able to see one.
        assert "mnt" in holdings(runtime)["descriptors"]
        for each in (agent, broken):
            assert leastwise.host.delete(f"/v1/agents/{each.id}").status_code == 204
        wait_for(lambda: "mnt" not in holdings(runtime)["descriptors"])

    one_round()
    before = holdings(runtime)
    assert (before["processes"], before["cgroups"]) == ([], [])
    for _ in range(8):
        one_round()
    wait_for(lambda: holdings(runtime) == before)
