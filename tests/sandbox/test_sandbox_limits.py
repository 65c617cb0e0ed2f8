"""Each limit holds. Every attempt is small, so that it also runs to its end with no sandbox."""

import pytest

from support import confined
from support.confined import ORDINARY, execute, printed

user = confined.user
MIB = 1 << 20


def stopped(user, agent, code):
    """The result of code that finishes with no sandbox, and doesn't in this one."""
    assert user.unconfined(code).endswith("finished\n")
    result = execute(agent, code)
    assert result["exit_code"] != 0 and "finished" not in result["stdout"], result
    return result


def test_the_result_says_what_keeps_the_limits(user):
    agent = user.agent(memory="1GiB")
    by = execute(agent, "true", "bash")["limits_by"]
    data = printed(agent, "ulimit -H -d", "bash").strip()
    assert (by, data) in [
        ("rlimits", str(1 << 20)),
        ("cgroup v1", "unlimited"),
        ("cgroup v2", "unlimited"),
    ]
    assert by == "rlimits" or user.uid != ORDINARY


def test_time_runs_out_even_for_code_that_ignores_signals(user):
    code = """
        import os, signal, time
        for number in (signal.SIGTERM, signal.SIGALRM, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        print("started")
        time.sleep(2)
        print("finished")
    """
    agent = user.agent(timeout="1s")
    result = stopped(user, agent, code)
    assert (result["limit"], result["stdout"]) == ("time", "started\n")
    assert printed(agent, "echo honest", "bash") == "honest\n"


def burning(processes, seconds, reaped=True):
    """Processes that take turns to use this much processor time each."""
    return f"""
        import contextlib, os, signal, time
        signal.signal(signal.SIGCHLD, signal.{"SIG_DFL" if reaped else "SIG_IGN"})
        for _ in range({processes}):
            if os.fork() == 0:
                while time.process_time() < {seconds}:
                    pass
                os._exit(0)
            with contextlib.suppress(ChildProcessError):
                os.wait()
        print("finished")
    """


@pytest.mark.parametrize(
    "code",
    [burning(1, 1.4), burning(7, 0.2), burning(7, 0.2, reaped=False)],
    ids=["one", "many", "unwaited"],
)
def test_processor_time_is_limited_over_all_processes(user, code):
    agent = user.agent(cpu="1s")
    assert stopped(user, agent, code)["limit"] == "cpu"
    assert printed(agent, burning(1, 0.05)) == "finished\n"


# Each takes `size` MiB in all, and holds it for long enough to be sampled.
HOARDS = {
    "heap": """
        held = b"x" * (size << 20)
    """,
    "shared": """
        held = mmap.mmap(-1, size << 20)
        for _ in range(size):
            held.write(b"x" * (1 << 20))
    """,
    "unmapped": """
        held = mmap.mmap(-1, size << 20)
        for _ in range(size):
            held.write(b"x" * (1 << 20))
            held.madvise(mmap.MADV_DONTNEED)
        assert held[0] == ord("x")
    """,
    "children": """
        for _ in range(6):
            if os.fork() == 0:
                held = b"x" * ((size << 20) // 6)
                time.sleep(1)
                os._exit(0)
        assert all(os.wait()[1] == 0 for _ in range(6))
    """,
    "memfd": """
        held = os.memfd_create("held")
        for _ in range(size):
            os.write(held, b"x" * (1 << 20))
    """,
}


def hoarding(way, size, seconds):
    return f"""
        import mmap, os, time
        size = {size}
        {HOARDS[way]}
        time.sleep({seconds})
        print("finished")
    """


@pytest.mark.parametrize("way", HOARDS)
def test_memory_is_limited_over_all_processes(user, way):
    agent = user.agent(memory="48MiB")
    result = stopped(user, agent, hoarding(way, 90, 0.3))
    # With no cgroup, a request may be refused before it is met.
    refused = ("MemoryError", "Function not implemented", "Operation not permitted")
    assert result.get("limit") == "memory" or any(word in result["stderr"] for word in refused)
    assert printed(agent, hoarding("heap", 16, 0.1)) == "finished\n"


def crowd(kind, count):
    start = {
        "processes": "subprocess.Popen(['sleep', '0.5'])",
        "threads": "threading.Thread(target=time.sleep, args=[0.5]).start()",
    }
    return f"""
        import subprocess, threading, time
        threading.stack_size(1 << 18)
        for number in range({count}):
            {start[kind]}
            print(number + 1)
        print("finished")
    """


@pytest.mark.parametrize("kind", ["processes", "threads"])
def test_processes_and_threads_are_limited(user, kind):
    agent = user.agent(processes=8)
    result = stopped(user, agent, crowd(kind, 24))
    # Only where root has no cgroup is the limit sampled, and so passed for a moment.
    if result["limits_by"] != "rlimits" or user.uid != 0:
        assert result["stdout"].split()[-1] == "7"
    assert printed(agent, crowd(kind, 4)).endswith("finished\n")


def filling(folder, files, size):
    return f"""
        for number in range({files}):
            with open(f"{folder}/part{{number}}", "wb") as file:
                file.write(bytes({size}))
        print("finished")
    """


def test_each_scratch_space_holds_no_more_than_the_disk_limit(user):
    assert user.unconfined(filling(user.folder("control"), 8, MIB)) == "finished\n"
    overlay = user.folder("overlay")
    leastwise = user.agent(disk="4MiB", overlay=[overlay]).leastwise
    for folder in ("/workspace", "/tmp", "/dev/shm", overlay):
        agent = leastwise.open_run("coder")
        assert printed(agent, filling(folder, 3, MIB)) == "finished\n"
        assert "No space left" in execute(agent, filling(folder, 8, MIB))["stderr"], folder


def test_the_disk_limit_covers_the_workspace_and_overlays_over_all_executions(user):
    overlay = user.folder("overlay")
    agent = user.agent(disk="4MiB", overlay=[overlay])
    printed(agent, filling("/workspace", 3, MIB))
    assert "No space left" in execute(agent, filling(overlay, 3, MIB))["stderr"]
    printed(agent, "rm part*", "bash")
    assert printed(agent, filling(overlay, 3, MIB)) == "finished\n"


def test_empty_files_count_against_the_disk_limit(user):
    assert user.unconfined(filling(user.folder("control"), 3000, 0)) == "finished\n"
    agent = user.agent(disk="1MiB")
    for folder in ("/tmp", "/dev/shm", "/workspace"):
        assert printed(agent, filling(folder, 100, 0)) == "finished\n"
        result = execute(agent, filling(folder, 3000, 0) + "    import time; time.sleep(2)")
        assert result.get("limit") == "disk" or "No space left" in result["stderr"], folder


def test_a_file_in_a_write_mount_is_no_larger_than_the_disk_limit(user):
    folder = user.folder("work")
    agent = user.agent(disk="4MiB", write=[folder])
    assert "File too large" in stopped(user, agent, filling(folder, 1, 8 * MIB))["stderr"]
    assert (folder / "part0").stat().st_size == 4 * MIB
    assert printed(agent, filling(folder, 1, 4 * MIB)) == "finished\n"


def test_output_is_cut_at_the_limit_and_the_code_is_ended(user):
    assert len(user.unconfined(f"print('x' * {MIB})")) > MIB
    agent = user.agent(output=1000)
    for stream, number in (("stdout", 1), ("stderr", 2)):
        # Were it not ended, the call would outlast the client's patience.
        result = execute(agent, f"printf %01001d 0 >&{number}; sleep 50", "bash")
        assert (result["limit"], result[stream]) == ("output", "0" * 1000)
    assert printed(agent, "printf %01000d 0", "bash") == "0" * 1000


def test_code_cannot_raise_its_own_limits(user):
    agent = user.agent(cpu="10s")
    by_rlimits = execute(agent, "true", "bash")["limits_by"] == "rlimits"
    for flag in "ftdu" if by_rlimits else "ft":
        code = f"ulimit -{flag} $(($(ulimit -S -{flag}) + 1)) && echo raised"
        assert "cannot modify limit" in execute(agent, code, "bash")["stderr"], flag
        soft = f"ulimit -S -{flag} {100_000 if flag == 'd' else 1000}"
        assert user.unconfined(f"{soft}; {code}", "bash") == "raised\n"


SPAWNS = [
    "os.fork() or os._exit(0)",
    "subprocess.run(['true'], check=True)",
    "os.posix_spawn('/bin/sh', ['sh', '-c', ':'], {})",
    "assert os.system(':') == 0",
]


def test_subprocesses_can_be_forbidden_while_threads_work(user):
    allowed, forbidden = user.agent(), user.agent(subprocesses=False)
    for spawn in SPAWNS:
        code = f"import os, subprocess; print('started', flush=True); {spawn}; print('finished')"
        assert stopped(user, forbidden, code)["stdout"] == "started\n"
        assert printed(allowed, code) == "started\nfinished\n"
    assert "spawned" not in execute(forbidden, "(echo spawned); true", "bash")["stdout"]
    assert printed(allowed, "(echo spawned); true", "bash") == "spawned\n"
    assert printed(forbidden, crowd("threads", 4)).endswith("finished\n")
