"""A sandbox reaches what its role lists, through the proxy, and each connection is a call."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from support.harness import Leastwise, role, rule, table, wait_for
from support.messaging import note, tell
from support.web_servers import GREETING, Site, curl, execute, output, visit

EXEC = "sandbox.exec"
DIARY = table("servers.app.tools.diary", effect="read", returns="trusted", private=True)
PROXY = """
import http.client, os, socket, time, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["http_proxy"])
"""


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    folder = tmp_path_factory.mktemp("egress")
    with contextlib.ExitStack() as stack:
        plain, unlisted, secure = map(stack.enter_context, [Site(), Site(), Site(folder / "tls")])
        neighbour = stack.enter_context(Site(at=("127.0.0.2", plain.port)))
        deaf = stack.enter_context(socket.socket())
        deaf.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{deaf.getsockname()[1]}"
        own = {"egress": [plain.host, secure.host, closed], "env": {"CA": secure.ca.read_text()}}
        everywhere = {"egress": [plain.host, unlisted.host, neighbour.host]}
        trusting = {"egress": [{"host": plain.host, "trusted": True}]}
        blind = rule(EXEC, deliver="handle")
        policy = (
            DIARY
            + role("coder", EXEC, "app.diary", sandbox=own)
            + role("roamer", EXEC, sandbox=everywhere)
            + role("named", EXEC, sandbox={"egress": [f"localhost:{plain.port}"]})
            + role("trusting", EXEC, "app.diary", sandbox=trusting)
            + role("blind", blind, "app.diary", sandbox=own)
            + role("hermit", "sandbox.*", notes=["coder"])
            + role("lead", spawns=["coder", "hermit"], notes=["coder"])
        )
        leastwise = stack.enter_context(Leastwise(folder / "leastwise", policy)).start()
        sites = {"plain": plain, "unlisted": unlisted, "secure": secure, "neighbour": neighbour}
        yield SimpleNamespace(leastwise=leastwise, agent=leastwise.open_run, closed=closed, **sites)


def connections(agent):
    records = agent.leastwise.records()
    return [r for r in records if (r.get("agent"), r.get("tool")) == (agent.id, "sandbox:egress")]


@pytest.mark.parametrize("name", ["plain", "secure"])
def test_curl_and_urllib_work_unchanged(web, name):
    agent, site = web.agent("coder"), getattr(web, name)
    output(agent, 'echo "$CA" > ca.pem')
    assert curl(agent, f"--cacert ca.pem -d n=1 {site.url}/form?a=b") == (200, GREETING)
    heard = site.heard[-1]
    assert (heard.method, heard.path, heard.body) == ("POST", "/form?a=b", b"n=1")
    code = f"""
import ssl, urllib.request
context = ssl.create_default_context(cafile="ca.pem")
print(urllib.request.urlopen("{site.url}/python", context=context).read().decode(), end="")
"""
    assert output(agent, code, "python") == GREETING
    assert site.heard[-1].path == "/python"


def test_each_connection_is_recorded_and_traces_back_to_the_request(web):
    agent = web.agent("coder", request="Fetch the page.")
    urls = f"{web.plain.url} {web.unlisted.url}"
    call = agent.call(EXEC, language="bash", code=f"curl -s {urls}; curl -sp {urls}")
    made = connections(agent)
    assert [(r["args"], r["decision"]) for r in made] == 2 * [
        ({"host": "127.0.0.1", "port": web.plain.port}, "allow"),
        ({"host": "127.0.0.1", "port": web.unlisted.port}, "deny"),
    ]
    results = {r["cause"]: r for r in web.leastwise.records() if r["kind"] == "result"}
    assert results[made[0]["id"]]["address"] == web.plain.host
    for record in made:
        causes = web.leastwise.host.get(f"/v1/trace/{record['id']}").json()["causes"]
        assert [cause["id"] for cause in causes] == [record["id"], call["id"], agent.id, agent.run]
        assert causes[-1]["request"] == "Fetch the page."
    assert f"leastwise trace {made[1]['id']}" in call["result"]["stdout"]


@pytest.mark.parametrize("name", ["unlisted", "neighbour"])
def test_another_port_or_host_than_the_listed_one_is_refused(web, name):
    agent, site = web.agent("coder"), getattr(web, name)
    assert visit(web.agent("roamer"), site) == visit(agent, web.plain) == "reached"
    assert visit(agent, site) == "constraint"
    before = len(site.heard)
    tunnel = execute(agent, "bash", f"curl -sp -w '%{{http_connect}}' {site.url}")
    assert (tunnel["stdout"], len(site.heard)) == ("403", before)


def test_a_wildcard_over_the_sandboxs_tools_grants_no_egress(web):
    assert visit(web.agent("hermit"), web.plain) == "not_allowed"


def test_a_right_of_the_sandbox_cannot_be_called_as_a_tool(web):
    answer = web.agent("coder").call("sandbox:egress", host="127.0.0.1", port=web.plain.port)
    assert (answer["decision"], answer["code"]) == ("deny", "unknown_tool")


def test_a_name_and_its_address_are_listed_apart(web):
    by_name, by_address = f"http://localhost:{web.plain.port}/", web.plain.url
    named, coder = web.agent("named"), web.agent("coder")
    assert curl(named, by_name) == curl(coder, by_address) == (200, GREETING)
    assert curl(named, by_name.upper()) == (200, GREETING)
    before = len(web.plain.heard)
    assert curl(named, by_address)[0] == curl(coder, by_name)[0] == 403
    assert len(web.plain.heard) == before


def test_a_redirect_to_an_unlisted_host_is_a_new_decision(web):
    words = f"-L {web.plain.url}/redirect?to={web.unlisted.url}/"
    assert curl(web.agent("roamer"), words) == (200, GREETING)
    before = len(web.unlisted.heard)
    assert curl(web.agent("coder"), words)[0] == 403
    assert len(web.unlisted.heard) == before


def test_the_server_hears_the_host_that_was_checked_and_nothing_meant_for_the_proxy(web):
    words = f"-H 'Host: {web.unlisted.host}' -H 'Proxy-Authorization: x' -H 'Kept: yes'"
    assert curl(web.agent("coder"), f"{words} {web.plain.url}")[0] == 200
    headers = web.plain.heard[-1].headers
    assert (headers.get_all("Host"), headers["Kept"]) == ([web.plain.host], "yes")
    assert not [name for name in headers if name.lower().startswith("proxy")]


def test_a_request_that_the_proxy_cannot_read_reaches_nobody(web):
    host, before = web.plain.host, len(web.plain.heard)
    lines = [f"GET ftp://{host}/", f"GET https://{host}/", f"GET http://me@{host}/", "nonsense"]
    code = f"""{PROXY}
for line in {[*lines, f"GET http://{host}/"]}:
    with socket.create_connection((proxy.hostname, proxy.port)) as link:
        link.sendall(f"{{line}} HTTP/1.1\\r\\nHost: {host}\\r\\n\\r\\n".encode())
        print(link.makefile().readline().split()[1])
"""
    assert output(web.agent("coder"), code, "python").split() == ["400"] * len(lines) + ["200"]
    assert len(web.plain.heard) == before + 1


def test_a_listed_port_where_nothing_listens_is_a_bad_gateway(web):
    status, text = curl(web.agent("coder"), f"http://{web.closed}/")
    assert status == 502
    assert "(upstream_failed)" in text


def test_a_private_agent_asks_and_an_approval_opens_one_connection(web):
    agent, approver = web.agent("coder"), web.leastwise.approver
    assert visit(agent, web.plain) == "reached"
    assert agent.call("app.diary")["decision"] == "allow"
    assert visit(agent, web.plain) == "needs_approval"
    (question,) = (
        q for q in approver.get("/v1/approvals").json()["approvals"] if q["agent"] == agent.id
    )
    assert question["args"] == {"host": "127.0.0.1", "port": web.plain.port}
    assert approver.post(f"/v1/approvals/{question['id']}", {"approve": True}).status_code == 200
    assert [visit(agent, web.plain) for _ in range(2)] == ["reached", "needs_approval"]


def test_a_private_agent_reaches_a_trusted_host_unasked(web):
    agent = web.agent("trusting")
    assert agent.call("app.diary")["decision"] == "allow"
    assert visit(agent, web.plain) == "reached"


def test_a_private_agent_asks_even_if_it_never_sees_its_codes_output(web):
    agent, before = web.agent("blind"), len(web.plain.heard)
    execute(agent, "bash", f"curl {web.plain.url}")
    assert agent.call("app.diary")["decision"] == "allow"
    execute(agent, "bash", f"curl {web.plain.url}")
    assert [record["decision"] for record in connections(agent)] == ["allow", "ask"]
    assert len(web.plain.heard) == before + 1


@pytest.mark.parametrize(("writer", "stays"), [("lead", True), ("hermit", False)])
def test_an_open_tunnel_closes_with_a_note_from_one_who_may_not_cause_it(web, writer, stays):
    lead, before = web.agent("lead"), len(web.plain.heard)
    coder = lead.spawn("coder")
    code = f"""{PROXY}
link = http.client.HTTPConnection(proxy.netloc)
link.set_tunnel("{web.plain.host}")
link.request("GET", "/first")
link.getresponse().read()
while not os.path.exists("go"):
    time.sleep(0.01)
link.request("GET", "/second")
link.getresponse().read()
"""
    with ThreadPoolExecutor() as pool:
        running = pool.submit(execute, coder, "python", code)
        wait_for(lambda: web.plain.heard[before:])
        sender = lead if writer == "lead" else lead.spawn("hermit")
        tell(sender, coder, note)
        output(coder, "touch go")
        running.result()
    assert [heard.path for heard in web.plain.heard[before:]] == ["/first"] + ["/second"] * stays
