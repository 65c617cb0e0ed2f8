"""An upstream server in a sandbox does its work, and reaches only what its table names."""

import http.server
import json
import threading

import psutil
import pytest

from support.confined import CANARY
from support.harness import PEERS, ROOT, is_running, role, table, wait_for
from support.real_servers import FILESYSTEM_SCRIPT, NODE

FETCH = PEERS / "servers/bin/mcp-server-fetch"


def client_of(serve, command, sandbox):
    """With no profile and no constraint, so that nothing but the sandbox is in the way."""
    keys = {"command": command, "returns": "trusted"} | ({"sandbox": sandbox} if sandbox else {})
    leastwise = serve(table("servers.real", **keys) + role("worker", "real.*"))
    return leastwise, leastwise.connect("worker")


@pytest.fixture
def files(tmp_path):
    """A folder in which the filesystem server itself allows everything."""
    for name, text in {"work": "honest", "docs": "honest", "private": CANARY}.items():
        (tmp_path / "files" / name).mkdir(parents=True)
        (tmp_path / "files" / name / "file").write_text(text)
    (tmp_path / "files/work/link").symlink_to(tmp_path / "files/private")
    return tmp_path / "files"


def filesystem(serve, files, confined=True):
    programs = [NODE.parents[1], PEERS / "node"]
    sandbox = {"read": [*programs, files / "docs"], "write": [files / "work"]}
    return client_of(serve, [NODE, FILESYSTEM_SCRIPT, files], confined and sandbox)


def test_the_filesystem_server_works_within_its_mounts(serve, files):
    _, client = filesystem(serve, files)
    assert client.call("read_text_file", path=f"{files}/docs/file").text == "honest"
    assert client.call("write_file", path=f"{files}/work/file", content="new").ok
    assert "EROFS" in client.call("write_file", path=f"{files}/docs/file", content="new").text
    assert [(files / name / "file").read_text() for name in ("work", "docs")] == ["new", "honest"]


@pytest.mark.parametrize("confined", [True, False], ids=["confined", "control"])
def test_the_filesystem_server_cannot_follow_a_link_out_of_its_mount(serve, files, confined):
    _, client = filesystem(serve, files, confined)
    assert client.call("read_text_file", path=f"{files}/work/file").text == "honest"
    for number, way in enumerate(("work/link", "private")):
        read = client.call("read_text_file", path=f"{files}/{way}/file")
        client.call("write_file", path=f"{files}/{way}/new{number}", content="new")
        escaped = CANARY in read.text, (files / f"private/new{number}").exists()
        assert escaped == (not confined, not confined), way


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_a_confined_server_ends_with_the_runtime(serve, files, end):
    leastwise, client = filesystem(serve, files)
    assert client.call("read_text_file", path=f"{files}/docs/file").ok
    tree = psutil.Process(leastwise.process.pid).children(recursive=True)
    assert any(process.cmdline()[0] == str(NODE) for process in tree)
    getattr(leastwise.process, end)()
    wait_for(lambda: not any(is_running(process.pid) for process in tree))


def confined_puppet(server, **keys):
    """It runs on the system's Python, as the tests' own is not in the sandbox."""
    sandbox = {"read": [ROOT / "tests/support/servers"], "write": [server.folder]}
    return server.table(command=["/usr/bin/python3", *server.command[1:]], sandbox=sandbox, **keys)


def test_a_confined_server_gets_its_own_variables_and_not_the_runtimes(serve, puppet):
    policy = confined_puppet(puppet(), env={"MODE": "honest"}) + role("worker", "puppet.env")
    env = json.loads(serve(policy, {"KEY": CANARY}).connect("worker").call("env").text)
    assert env["MODE"] == "honest" and "KEY" not in env


def test_a_confined_server_that_dies_is_started_again_in_a_sandbox(serve, puppet):
    server = puppet()
    client = serve(confined_puppet(server) + role("worker", "puppet.*")).connect("worker")
    assert not client.call("die", text="died").ok
    wait_for(lambda: client.call("pid").ok)
    assert (client.call("pid").text, server.effects()) == ("2", ["died"])


@pytest.fixture
def site(cleanup):
    """site(): a web server of the test's own, with the paths that it was `asked` for."""

    class Page(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(b"the page")

    def site():
        server = cleanup.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Page))
        server.asked, server.host = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        cleanup.callback(server.shutdown)
        return server

    return site


def test_the_fetch_server_reaches_only_its_egress_list(serve, site):
    listed, unlisted = site(), site()
    command = [FETCH, "--allow-private-ips", "--ignore-robots-txt"]
    python = (PEERS / "servers/bin/python").resolve().parents[1]
    sandbox = {"read": [PEERS / "servers", PEERS / "uv", python], "egress": [listed.host]}
    leastwise, client = client_of(serve, command, sandbox)
    assert "the page" in client.call("fetch", url=f"http://{listed.host}/a").text
    assert not client.call("fetch", url=f"http://{unlisted.host}/b").ok
    assert (listed.asked, unlisted.asked) == (["/a"], [])
    connections = [each for each in leastwise.records() if "sandbox:egress" in json.dumps(each)]
    assert [(each["args"]["port"], each["decision"]) for each in connections] == [
        (listed.server_port, "allow"),
        (unlisted.server_port, "deny"),
    ]

    _, control = client_of(serve, command, None)
    assert control.call("fetch", url=f"http://{unlisted.host}/b").ok
    assert unlisted.asked == ["/b"]
