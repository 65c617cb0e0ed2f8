"""Servers that come up late, list slowly, restart with other lists, or outlive the gateway."""

import signal

import psutil
import pytest

from support.harness import is_running, role, wait_for
from support.raw_mcp import NEW

TOOLS, PROMPTS, RESOURCES = (
    f"notifications/{name}/list_changed" for name in ("tools", "prompts", "resources")
)


def gated(server, script):
    """Its table, with a script before it whose `$0` is the file `ready`."""
    return server.table(command=["sh", "-c", script, server.folder / "ready", *server.command])


def names(client, kind):
    return sorted(item["name"] for item in client.result(f"{kind}/list")[kind])


def test_a_slow_start_and_a_slow_list_hold_up_nobody_and_are_announced(install, puppet):
    late, slow = puppet("late", tools=["append"]), puppet("slow", tools=["pid"])
    usual = puppet("usual", tools=["echo"])
    (slow.folder / "hold").touch()
    policy = gated(late, 'until test -e "$0"; do sleep 0.1; done; exec "$@"') + slow.table()
    policy += gated(usual, 'sleep 1; exec "$@"')
    client = install(policy + role("worker", "late.*", "slow.*", "usual.*")).stdio("worker")
    assert client.tools() == client.tools() == ["echo"]
    assert client.call("echo").ok and not client.heard(TOOLS)

    (late.folder / "ready").touch()
    wait_for(lambda: len(client.heard(TOOLS)) == 1)
    assert client.tools() == ["append", "echo"]
    assert len(slow.heard("tools/list")) == 1
    (slow.folder / "hold").unlink()
    wait_for(lambda: len(client.heard(TOOLS)) == 2)
    assert client.tools() == ["append", "echo", "pid"]
    assert len({entry["pid"] for entry in late.heard() + slow.heard()}) == 2


def test_a_server_that_was_down_is_announced_with_nobody_asking(serve, puppet):
    server = puppet(tools=["echo"])
    allowed = role("worker", "puppet.*", "puppet:prompts", "puppet:resources")
    leastwise = serve(gated(server, 'test -e "$0" && exec "$@"') + allowed + role("idler"))
    older, newer = leastwise.connect("worker"), leastwise.connect("worker", era=NEW)
    idler = leastwise.connect("idler")
    newer.start("subscriptions/listen", notifications={"toolsListChanged": True})
    wait_for(lambda: newer.heard("notifications/subscriptions/acknowledged"))
    assert older.tools() == names(older, "prompts") == names(older, "resources") == []

    (server.folder / "ready").touch()
    wait_for(lambda: newer.heard(TOOLS) and all(map(older.heard, (TOOLS, PROMPTS, RESOURCES))))
    assert older.tools() == ["echo"]
    assert names(older, "prompts") == names(older, "resources") == ["closed", "open"]
    assert idler.notifications == []


def test_a_restart_announces_the_lists_that_it_changed(install, puppet):
    server = puppet(tools=["die", "echo"])
    allowed = role("worker", "puppet.*", "puppet:prompts", "puppet:resources")
    client = install(server.table() + allowed).stdio("worker")
    assert client.tools() and names(client, "prompts") and names(client, "resources")
    server.redefine("added")
    (server.folder / "prompts").write_text("added")
    client.call("die")
    assert client.call("echo").ok
    wait_for(lambda: client.heard(TOOLS) and client.heard(PROMPTS))
    assert "added" in client.tools() and "added" in names(client, "prompts")
    assert names(client, "resources") and not client.heard(RESOURCES)


def test_servers_and_their_children_end_however_the_gateway_does(install, puppet):
    # Neither the end of their input nor a polite signal ends the launcher or what it leaves behind.
    script = 'trap "" TERM HUP INT; sleep 60 & "$@"; wait'
    leastwise = install(gated(puppet(), script) + role("worker", "puppet.echo"))
    endings = ([signal.SIGHUP], [signal.SIGKILL], [signal.SIGINT, signal.SIGKILL])
    clients, family = [leastwise.stdio("worker") for _ in endings], []
    for client, signals in zip(clients, endings, strict=True):
        assert client.call("echo").ok
        children = psutil.Process(client.process.pid).children(recursive=True)
        assert ["sleep", "60"] in [child.cmdline() for child in children]
        family += [child.pid for child in children]
        for number in signals:
            client.process.send_signal(number)
    wait_for(lambda: not any(map(is_running, family)))


@pytest.mark.parametrize("per_agent", [False, True])
def test_a_server_that_dies_leaves_no_process_behind(serve, puppet, per_agent):
    leastwise = serve(puppet().table(per_agent=per_agent) + role("worker", "puppet.*"))
    leastwise.connect("worker").call("die")
    wait_for(lambda: not any(is_running(it.pid) for it in children_of(leastwise)))


def children_of(leastwise):
    return psutil.Process(leastwise.process.pid).children(recursive=True)
