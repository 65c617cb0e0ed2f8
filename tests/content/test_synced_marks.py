"""A new mark reaches the disk before the bytes that bring it reach the agent."""

import contextlib
import sqlite3
import subprocess

import pytest

from support.harness import role, rule

# Preloaded into the runtime. It adds a byte to a file for each sync but a background checkpoint's.
COUNTER = """
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int fsync(int file) {
    char thread[16];
    if (prctl(PR_GET_NAME, thread) != 0) abort();
    if (strcmp(thread, "checkpoints") == 0) return syscall(SYS_fsync, file);
    int log = open(getenv("SYNCS"), O_WRONLY | O_APPEND);
    if (write(log, ".", 1) != 1) abort();
    close(log);
    return syscall(SYS_fsync, file);
}
int fdatasync(int file) { return fsync(file); }
"""
POLICY = """
[servers.app.tools]
manual = { effect = "read", returns = "trusted" }
page = { effect = "read" }
diary = { effect = "read", private = true }
sealed = { effect = "read" }
file = { effect = "read", kinds.path = "path", returns = "trusted" }
save = { effect = "write", targets.path = "path", outward = false }
"""
POLICY += role("lead", "app.*", rule("app.sealed", deliver="handle"), spawns=["lead"])


@pytest.fixture
def counted(serve, tmp_path, cleanup):
    """A lead, and a function that says whether some work synced the store."""
    library, log = tmp_path / "count.so", tmp_path / "syncs"
    log.touch()
    compile = ["cc", "-shared", "-fPIC", "-xc", "-o", library, "-"]
    subprocess.run(compile, input=COUNTER, text=True, check=True)
    leastwise = serve(POLICY, env={"LD_PRELOAD": str(library), "SYNCS": str(log)})
    # SQLite also syncs when its log starts over, which an open read prevents.
    reader = sqlite3.connect(leastwise.state / "leastwise.db")
    cleanup.enter_context(contextlib.closing(reader)).execute("BEGIN")
    reader.execute("SELECT count(*) FROM records").fetchall()
    lead = leastwise.open_run("lead")

    def syncs(work, *words, **args):
        before = log.stat().st_size
        work(*words, **args)
        return log.stat().st_size > before

    return lead, syncs


def test_a_read_is_synced_just_when_it_changes_a_mark(counted):
    lead, syncs = counted
    tools = ["manual", "sealed", "page", "page", "diary", "diary"]
    expected = [False, False, True, False, True, False]
    assert [syncs(lead.call, f"app.{tool}") for tool in tools] == expected


def test_every_other_route_to_a_first_mark_is_synced(counted):
    lead, syncs = counted
    opener, taker, reader = (lead.spawn("lead") for _ in range(3))
    result = f"/v1/calls/{opener.call('app.sealed')['id']}/result"
    handle = opener.post(result, {"result": "Hello."}).json()["result"]
    lead.call("app.save", path="/notes")
    for expected in (True, False):
        assert syncs(opener.post, "/v1/handles/open", {"handle": handle}) == expected
        assert syncs(taker.post, "/v1/external", {"source": "web", "content": "Hi"}) == expected
        assert syncs(reader.call, "app.file", path="/notes") == expected
