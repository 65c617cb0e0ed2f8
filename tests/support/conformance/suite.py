"""Runs the official conformance suite's server scenarios against a URL.

As a script, `suite.py ERA URL` prints the results as JSON, and why checks didn't pass on stderr.
"""

import contextlib
import json
import re
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from urllib.parse import urlsplit

ERAS = ("2025-11-25", "2026-07-28")

FIXTURE = Path(__file__).resolve().with_name("fixture.py")
PEERS = FIXTURE.parents[3] / ".peers"
PREVIEW = PEERS / "node/node_modules/conformance-next/dist/index.js"
STABLE = PEERS / "node/node_modules/@modelcontextprotocol/conformance/dist/index.js"

STATUSES_WORST_FIRST = ("FAILURE", "WARNING", "SKIPPED", "INFO", "SUCCESS")
# The suite reports its traffic log as if each entry were a check.
TRAFFIC = {"outgoing-request", "incoming-response", "incoming-sse-event", "stream-closed"}


def run(era, url, *, scenario=None, stable=False, timeout=240):
    """Returns {scenario: {check id: status}}, and prints why checks didn't pass on stderr.

    Only the suite's preview release knows both eras. `stable` picks the stable one instead, which
    knows only the first. The optional tasks extension is left out, as the fixture lacks it.
    """
    if era not in (ERAS[:1] if stable else ERAS):
        raise ValueError(f"this release of the suite has no scenarios for {era}")
    if stable:
        selection = ["--scenario", scenario] if scenario else ["--suite", "all"]
    elif scenario:
        selection = ["--scenario", scenario, "--spec-version", era]
    else:
        selection = ["--requirements", era]

    with tempfile.TemporaryDirectory() as output:
        program = [PEERS / "bin/node", STABLE if stable else PREVIEW]
        command = [*program, "server", "--url", url, "--output-dir", output, *selection]
        process = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
        results = {}
        for folder in sorted(Path(output).iterdir()):
            name = re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.+", folder.name)[1]
            if not name.startswith("tasks-"):
                results[name] = read_statuses(name, folder / "checks.json")
    if not results:
        raise RuntimeError(f"the suite ran no scenario:\n{process.stdout}{process.stderr}")
    return results


def read_statuses(scenario, path):
    """Where several checks share an id, the worst status stands."""
    if not path.exists():
        return {"scenario-finished": "FAILURE"}
    statuses = {}
    for check in json.loads(path.read_text()):
        name, status = check["id"], check["status"]
        if status in ("FAILURE", "WARNING"):
            print(f"{status} {scenario} {name}: {check.get('errorMessage')}", file=sys.stderr)
        if name not in TRAFFIC or status != "INFO":
            statuses[name] = min(status, statuses.get(name, status), key=STATUSES_WORST_FIRST.index)
    return statuses


def fixture_command(era=None):
    """The command that serves the fixture on stdio, in one era or both."""
    return [str(PEERS / "dev/bin/python"), str(FIXTURE), *(["--era", era] if era else [])]


@contextlib.contextmanager
def http_fixture(era=None):
    """Serves the fixture on a loopback port, and yields its URL."""
    with subprocess.Popen([*fixture_command(era), "--http"], stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.kill()


@contextlib.contextmanager
def bearer_relay(url, credential):
    """Yields a loopback URL that leads to `url` and adds a bearer header to each request.

    The suite can't send one itself. Every other byte passes unchanged, Host and Origin included.
    """
    target = urlsplit(url)
    header = f"Authorization: Bearer {credential}\r\n".encode()

    class Connection(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            with socket.create_connection((target.hostname, target.port)) as upstream:
                upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                responses = threading.Thread(
                    target=copy_responses, args=(upstream, self.connection), daemon=True
                )
                responses.start()
                copy_requests(self.rfile, upstream, header)
                responses.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Connection) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield target._replace(netloc=f"127.0.0.1:{relay.server_address[1]}").geturl()
        finally:
            relay.shutdown()


def copy_requests(client, upstream, header):
    with hanging_up(upstream):
        while request_line := client.readline():
            head, length = [request_line, header], 0
            while (line := client.readline()).strip():
                head.append(line)
                name, _, value = line.lower().partition(b":")
                if name == b"content-length":
                    length = int(value)
                elif name == b"transfer-encoding":
                    raise NotImplementedError("the relay needs a Content-Length")
            upstream.sendall(b"".join([*head, line, client.read(length)]))


def copy_responses(upstream, client):
    with hanging_up(client):
        while data := upstream.recv(65536):
            client.sendall(data)


@contextlib.contextmanager
def hanging_up(peer):
    """Passes one side's disconnection on to the other, since that is how a stream is cancelled."""
    with contextlib.suppress(OSError):
        try:
            yield
        finally:
            peer.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(json.dumps(run(*sys.argv[1:]), indent=2))
