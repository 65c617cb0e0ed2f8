"""What a server had from its client before `init --wrap`, it has afterwards."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from support.harness import role, table
from support.new_user import Newcomer, entry
from support.web_servers import certify


@pytest.fixture
def user(tmp_path, cleanup):
    return Newcomer(tmp_path, cleanup)


def allow_all(user):
    servers = user.written()["servers"]
    rules = role("assistant", *(f"{name}.*" for name in servers))
    user.policy.write_text(user.policy.read_text().split("[roles.")[0] + rules)
    return user.client(), {name: keys.get("prefix", "") for name, keys in servers.items()}


def shown(client, tool):
    return json.loads(client.call(tool).text.splitlines()[1])


def test_settings_arrive_and_are_redacted_nowhere(user, puppet):
    servers = {name: puppet(name, tools=["env"]) for name in ("work", "play")}
    envs = {
        "work": {"AUTH_MODE": "interactive", "PROJECT": "storefront", "LANG": "de_DE.UTF-8"},
        "play": {"PROJECT": "playground", "TOKEN_LIMIT": "100000", "NO_PROXY": "intranet"},
    }
    user.has({name: entry(each.command, env=envs[name]) for name, each in servers.items()})
    user.run("init", "--wrap")
    client, prefixes = allow_all(user)
    seen = {name: shown(client, f"{prefixes[name]}env") for name in servers}
    assert all(seen[name].items() >= envs[name].items() for name in servers)
    assert "LANG" not in seen["play"] and "NO_PROXY" not in seen["work"]


def test_a_server_inherits_the_machines_settings_and_no_other_variable(user, puppet):
    user.env |= {"JAVA_HOME": "/opt/java", "CLOUD_KEY": "unnamed"}
    user.has({"web": entry(puppet(tools=["env"]).command)})
    assert "inherits only" in user.run("init", "--wrap")
    later = {"NODE_EXTRA_CA_CERTS": "/etc/firm.pem", "LC_ALL": "C.UTF-8", "no_proxy": "intranet"}
    user.env |= later | {"HTTPS_PROXY": "http://ann:hunter-two@127.0.0.1:1"}
    seen = shown(allow_all(user)[0], "env")
    assert seen.items() >= (later | {"HOME": str(user.home), "JAVA_HOME": "/opt/java"}).items()
    assert seen["HTTPS_PROXY"] == "http://ann:[redacted]@127.0.0.1:1" and "CLOUD_KEY" not in seen


def test_a_timeout_is_kept_in_the_policy_and_in_the_gateways_entry(user, puppet):
    given = {"slow": 600_000, "quick": 30_000, "seconds": 300, "usual": None}
    command = puppet(tools=["echo"]).command
    user.has({name: entry(command, timeout=value) for name, value in given.items()})
    user.run("init", "--wrap")
    written = [user.written()["servers"][name].get("timeout") for name in given]
    assert written == ["600s", "30s", "300s", None]
    assert user.gateway()["timeout"] == 600_000


@pytest.fixture
def front(puppet, cleanup):
    """front(context): a listener that passes each request to a server, and notes its path."""
    behind, paths = puppet(transport="http", era="2026-07-28", tools=["echo"]), []

    class Front(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if b"subscriptions/listen" in body:
                return self.send_error(400)
            answer = httpx.post(behind.url, content=body, trust_env=False)
            self.send_response(answer.status_code)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(answer.content)))
            self.end_headers()
            return self.wfile.write(answer.content)

    def front(context=None):
        server = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Front))
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        cleanup.callback(server.shutdown)
        return f"127.0.0.1:{server.server_port}", behind.url, paths

    return front


def test_a_remote_server_is_reached_through_the_machines_proxy(serve, front):
    proxy, url, paths = front()
    env = dict.fromkeys(("HTTP_PROXY", "http_proxy"), f"http://{proxy}")
    env |= dict.fromkeys(("NO_PROXY", "no_proxy"), "")
    leastwise = serve(table("servers.far", url=url) + role("worker", "far.*"), env)
    assert leastwise.connect("worker").call("echo").ok
    assert set(paths) == {url}


@pytest.mark.parametrize("variable", ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "UNRELATED"])
def test_a_remote_server_is_trusted_by_the_machines_certificates(serve, front, tmp_path, variable):
    address, _, _ = front(certify(tmp_path / "tls"))
    policy = table("servers.far", url=f"https://{address}/mcp") + role("worker", "far.*")
    env = {variable: str(tmp_path / "tls/ca.pem")} | dict.fromkeys(
        ("NO_PROXY", "no_proxy"), "127.0.0.1"
    )
    assert serve(policy, env).connect("worker").call("echo").ok == (variable != "UNRELATED")
