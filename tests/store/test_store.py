"""Record first, then act: with several processes, through a crash, and with a failing store."""

import contextlib
import itertools
import os
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from support.harness import is_running, role, wait_for
from support.host_tools import outcome, problem, try_spawn
from support.processes import beside, sql, store, through


@pytest.fixture
def server(puppet):
    return puppet()


@pytest.fixture
def leastwise(install, server):
    tools = {"echo": {"effect": "read"}}
    return install(server.table(tools=tools) + role("lead", "puppet.*", spawns=["lead"]))


def append(agent, text):
    return outcome(agent, "puppet.append", text=text)


def assert_effects_are_recorded(leastwise, server):
    allowed = [
        r for r in leastwise.records() if (r["kind"], r.get("decision")) == ("call", "allow")
    ]
    assert set(server.effects()) <= {record["args"].get("text") for record in allowed}
    verified = leastwise.cli("audit", "verify")
    assert verified.returncode == 0, verified.stdout


def test_several_processes_share_one_store_from_their_first_start(leastwise, server, cleanup):
    with ThreadPoolExecutor(8) as pool:
        processes = list(pool.map(lambda _: beside(leastwise, cleanup), range(4)))
        leads = [process.open_run("lead") for process in processes]
        agents = [through(process, lead) for process in processes for lead in leads]
        outcomes = set(pool.map(lambda n: append(agents[n % 16], str(n)), range(160)))
    assert outcomes == {"allow"}
    assert sorted(map(int, server.effects())) == list(range(160))
    assert_effects_are_recorded(leastwise, server)


def test_verify_passes_while_others_write(leastwise, server):
    agent, verdicts = leastwise.start().open_run("lead"), []

    def write():
        while len(verdicts) < 5:
            append(agent, "x")

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        verdicts.extend(leastwise.cli("audit", "verify").returncode for _ in range(5))
        writer.result()
    assert verdicts == [0] * 5


def test_after_a_kill_under_load_every_effect_has_its_record(leastwise, server):
    agent, numbers = leastwise.start().open_run("lead"), itertools.count()

    def write():
        with contextlib.suppress(httpx.TransportError):
            while True:
                append(agent, str(next(numbers)))

    for crash in range(1, 4):
        upstreams = psutil.Process(leastwise.process.pid).children(recursive=True)
        with ThreadPoolExecutor(16) as pool:
            writers = [pool.submit(write) for _ in range(16)]
            try:
                wait_for(lambda: len(server.effects()) >= 100 * crash)  # noqa: B023
            finally:
                leastwise.process.kill()
            for writer in writers:
                writer.result()
        wait_for(lambda: not any(is_running(child.pid) for child in upstreams))  # noqa: B023
        assert_effects_are_recorded(leastwise, server)
        leastwise.restart()
    assert len(set(server.effects())) == len(server.effects())
    assert append(agent, "after") == "allow"


def test_a_locked_store_denies_calls_until_it_is_free(leastwise, server):
    agent = leastwise.start().open_run("lead")
    with store(leastwise) as database:
        database.execute("BEGIN IMMEDIATE")
        assert append(agent, "locked") == "store_unavailable"
        assert f"process {os.getpid()} " in leastwise.cli("revoke", agent.id).stderr
    assert append(agent, "free") == "allow"
    assert server.effects() == ["free"]
    assert_effects_are_recorded(leastwise, server)


def test_ctrl_z_on_a_busy_process_locks_nobody_out(leastwise, server, cleanup):
    agent, done = leastwise.start().open_run("lead"), threading.Event()
    busy = beside(leastwise, cleanup)
    process, callers = psutil.Process(busy.process.pid), [busy.open_run("lead") for _ in range(4)]

    def write(caller):
        while not done.is_set():
            assert append(caller, "x" * 20_000) == "allow"

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, caller) for caller in callers]
        try:
            for _ in range(20):
                enough = len(server.effects()) + 2
                wait_for(lambda: len(server.effects()) >= enough)  # noqa: B023
                process.send_signal(signal.SIGTSTP)
                wait_for(lambda: process.status() == psutil.STATUS_STOPPED)
                assert append(agent, "meanwhile") == "allow"
                process.resume()
        finally:
            done.set()
            process.resume()
        for writer in writers:
            writer.result()


@pytest.mark.parametrize("replaced", [False, True])
def test_a_deleted_store_denies_everything(leastwise, server, replaced):
    agent, file = leastwise.start().open_run("lead"), leastwise.state / "leastwise.db"
    append(agent, "before")
    content = file.read_bytes()
    file.unlink()
    if replaced:
        file.write_bytes(content)
    assert append(agent, "after") == outcome(agent, "puppet.echo") == "store_unavailable"
    assert problem(try_spawn(agent, "lead"))[1] == "store_unavailable"
    assert problem(leastwise.host.post("/v1/runs", {"role": "lead"}))[1] == "store_unavailable"
    assert server.calls() == ["append"]


def test_a_store_with_no_room_denies_calls_and_is_not_ready_until_it_has_some(leastwise, server):
    agent = leastwise.start().open_run("lead")
    process, unlimited = psutil.Process(leastwise.process.pid), resource.RLIM_INFINITY
    assert append(agent, "before") == "allow"
    process.rlimit(resource.RLIMIT_FSIZE, (4096, unlimited))
    assert leastwise.host.get("/readyz").status_code == 503
    assert append(agent, "full") == "store_unavailable"
    assert leastwise.host.get("/readyz").status_code == 503
    process.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert leastwise.host.get("/readyz").status_code == 200
    assert append(agent, "after") == "allow"
    assert server.effects() == ["before", "after"]
    assert_effects_are_recorded(leastwise, server)


@pytest.mark.parametrize("words", [["serve", "--listen", "127.0.0.1:0"], ["audit", "verify"]])
def test_a_store_that_was_cut_to_nothing_says_that_the_record_is_gone(leastwise, words):
    leastwise.start().open_run("lead")
    leastwise.stop()
    file = leastwise.state / "leastwise.db"
    file.write_bytes(b"")
    done = leastwise.cli(*words)
    assert done.returncode == 2
    assert "leastwise.db" in done.stderr and "the record and every agent are gone" in done.stderr
    assert file.read_bytes() == b""


@pytest.mark.parametrize("words", [["serve", "--listen", "127.0.0.1:0"], ["log"], ["revoke", "x"]])
def test_a_store_from_a_newer_version_is_refused_and_left_alone(leastwise, words):
    leastwise.start().stop()
    sql(leastwise, "PRAGMA user_version = 999")
    done = leastwise.cli(*words)
    assert done.returncode == 2
    assert "newer" in done.stderr
    assert sql(leastwise, "PRAGMA user_version") == [(999,)]


@pytest.mark.parametrize("name", ["leastwise.db", "keys.json", "host.key"])
def test_a_damaged_state_file_is_named_and_never_replaced(leastwise, name):
    leastwise.start().stop()
    for journal in leastwise.state.glob("leastwise.db-*"):
        journal.unlink()
    (leastwise.state / name).write_text("damaged")
    done = leastwise.cli("serve", "--listen", "127.0.0.1:0")
    assert done.returncode == 2
    assert name in done.stderr
    assert (leastwise.state / name).read_text() == "damaged"
