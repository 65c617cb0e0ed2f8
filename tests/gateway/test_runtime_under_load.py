"""A log that nobody reads, idle connections, and the limit on open files hold up no call."""

import os
import re
import resource
import socket

import psutil
import pytest

from support.confined import coder, execute, printed
from support.harness import Puppet, role, wait_for
from support.host_tools import APP, outcome
from support.raw_mcp import PATIENCE, StdioClient

# Over 3 MiB of log, before the server starts to answer.
BABBLE = "yes $(printf '%0400d' 0) | head -n 4000 >&2; exec \"$@\""
LOOKER = APP + role("lead", "app.look")


def noisy_policy(tmp_path):
    servers = [Puppet(tmp_path / "one", tools=["echo"]), Puppet(tmp_path / "two", tools=["pid"])]
    tables = (it.table(command=["sh", "-c", BABBLE, "sh", *it.command]) for it in servers)
    return "".join(tables) + role("lead", "one.*", "two.*")


@pytest.fixture(params=["blocking", "non-blocking"])
def pipe(request):
    reading, writing = os.pipe()
    os.set_blocking(writing, request.param == "blocking")
    with os.fdopen(reading) as reader, os.fdopen(writing, "w") as writer:
        yield reader, writer


def test_an_unread_log_holds_up_nothing_and_its_gap_is_owned_up_to(install, tmp_path, pipe):
    leastwise, (reader, writer) = install(noisy_policy(tmp_path)), pipe
    lead = leastwise.start(stderr=writer).open_run("lead")
    assert [outcome(lead, tool) for tool in ("one.echo", "two.pid")] == ["allow"] * 2
    assert leastwise.http.get(f"{leastwise.url}/healthz").status_code == 200
    # Each line arrives whole or is counted.
    kept = dropped = 0
    while kept + dropped < 8000:
        line = reader.readline()
        kept += bool(re.fullmatch(r" INFO (one|two): 0{400}\n", line))
        dropped += sum(map(int, re.findall(r"(\d+) log lines were dropped", line)))
    assert kept + dropped == 8000 and kept > 0 and dropped > 0


def test_a_runtime_stops_while_its_log_is_unread(install, tmp_path, pipe):
    leastwise, (_, writer) = install(noisy_policy(tmp_path)), pipe
    assert outcome(leastwise.start(stderr=writer).open_run("lead"), "one.echo") == "allow"
    assert leastwise.stop() == 0
    with StdioClient(leastwise.command("mcp", "--role", "lead"), stderr=writer) as client:
        client.greet()
        wait_for(lambda: len(client.tools()) == 2)
        client.process.terminate()
        assert client.process.wait(PATIENCE) == 0


def test_the_last_words_of_a_runtime_reach_a_pipe(install):
    done = install("roles = 1").cli("serve", "--listen", "127.0.0.1:0")
    assert done.returncode == 2 and done.stderr.startswith("error: ")


def limited(soft, hard):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))}


def connect(leastwise, cleanup, says=b""):
    address = "127.0.0.1", int(leastwise.url.rpartition(":")[2])
    connection = cleanup.enter_context(socket.create_connection(address, PATIENCE))
    connection.sendall(says)
    return connection


def test_the_limit_on_files_is_raised_for_the_runtime_alone(install, puppet, cleanup, tmp_path):
    server, seen = puppet(), tmp_path / "seen"
    secret = {"command": ["sh", "-c", f"ulimit -n >{seen}; echo a-long-secret"]}
    policy = server.table(env={"TOKEN": secret}) + coder("lead", "puppet.*")
    leastwise = install(policy).start(**limited(64, 8192))
    for _ in range(100):
        connect(leastwise, cleanup)
    lead = leastwise.open_run("lead")
    assert outcome(lead, "puppet.echo") == "allow"
    processes = psutil.Process(leastwise.process.pid), psutil.Process(server.heard()[0]["pid"])
    assert [it.rlimit(resource.RLIMIT_NOFILE) for it in processes] == [(8192, 8192), (64, 8192)]
    assert seen.read_text() == "64\n"
    assert printed(lead, "ulimit -n", "bash") == "4096\n"
    assert "files open" not in leastwise.stderr


def test_an_idle_connection_is_closed_and_one_that_waits_for_an_answer_is_not(
    install, puppet, cleanup
):
    leastwise = install(puppet().table() + role("lead", "puppet.*")).start("--idle", "1s")
    head = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
    idle = [connect(leastwise, cleanup, says) for says in (b"", head, head + b"\r\n")]
    assert outcome(leastwise.open_run("lead"), "puppet.sleep", seconds=2) == "allow"
    answers = [connection.makefile("rb").read()[:12] for connection in idle]
    assert answers == [b"", b"", b"HTTP/1.1 200"]


def test_at_the_hard_limit_idle_connections_make_room_and_the_log_says_why(install, cleanup):
    leastwise = install(LOOKER).start("--idle", "1h", **limited(100, 100))
    for _ in range(120):
        connect(leastwise, cleanup)
    assert outcome(leastwise.open_run("lead"), "app.look") == "allow"
    assert "may have 100 files open" in leastwise.stderr


def test_code_that_finds_no_free_file_is_refused_with_the_cause(install):
    leastwise = install(coder()).start()
    first = leastwise.open_run("coder")
    assert execute(first, ":", "bash")["exit_code"] == 0
    runtime = psutil.Process(leastwise.process.pid)
    most = runtime.num_fds() + 24
    runtime.rlimit(resource.RLIMIT_NOFILE, (most, most))
    agents = []
    while "code" not in (decision := run_in_new_agent(leastwise, agents)):
        assert len(agents) < 20
    assert decision["code"] == "sandbox_unavailable" and "ulimit -Hn" in decision["reason"]
    assert f"may have {most} files open" in leastwise.stderr
    for agent in agents:
        leastwise.host.delete(f"/v1/agents/{agent.id}")
    wait_for(lambda: "code" not in first.call("sandbox.exec", language="bash", code=":"))


def run_in_new_agent(leastwise, agents):
    agents.append(leastwise.open_run("coder"))
    return agents[-1].call("sandbox.exec", language="bash", code=":")
