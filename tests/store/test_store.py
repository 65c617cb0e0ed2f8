"""Record first, then act: with several processes, through a crash, and with a failing store."""

import contextlib
import itertools
import resource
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
    assert append(agent, "free") == "allow"
    assert server.effects() == ["free"]
    assert_effects_are_recorded(leastwise, server)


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


def test_a_store_over_the_file_size_limit_denies_calls(leastwise, server):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    agent = leastwise.start(preexec_fn=limit_files).open_run("lead")
    outcomes = {str(n): append(agent, str(n)) for n in range(150)}
    assert set(outcomes.values()) == {"allow", "store_unavailable"}
    assert server.effects() == [text for text, result in outcomes.items() if result == "allow"]
    leastwise.restart()
    assert append(agent, "after") == "allow"
    assert_effects_are_recorded(leastwise, server)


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
