"""A sandbox calls an API with a placeholder, and the runtime attaches the secret on the way out."""

import contextlib
import json
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from support.harness import Leastwise, role, table, wait_for
from support.messaging import note, tell
from support.web_servers import GREETING, Site, curl, execute, output

EXEC = "sandbox.exec"
SECRET = "sk-live-4f9c27d1e08b"
ALLOW = ["POST /chat", "GET /models"]
KEY = '-H "Authorization: Bearer $MODEL_API_KEY"'
CLIENT = """
import http.client, os, time, urllib.parse
base = urllib.parse.urlsplit(os.environ["MODEL_BASE_URL"])
link = http.client.HTTPConnection(base.netloc)
headers = {"Authorization": "Bearer " + os.environ["MODEL_API_KEY"]}

def pause():
    while not os.path.exists("go"):
        time.sleep(0.01)
"""
UPLOAD = f"""{CLIENT}
def pieces():
    yield b"first,"
    pause()
    yield b"second"

link.request("POST", base.path + "/chat", pieces(), headers)
link.getresponse().read()
"""
# Prints all that it can find, in hexadecimal, so that no filter on the output hides a secret.
SEARCH = """
import glob, os
paths = glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline")
for top in ("/workspace", "/tmp", "/dev/shm", "/run"):
    paths += [os.path.join(at, name) for at, _, names in os.walk(top) for name in names]
for path in paths:
    try:
        print(open(path, "rb").read().hex())
    except OSError:
        pass
"""


def credential(site, name="model", **keys):
    usual = {"url": f"{site.url}/v1", "secret": {"env": "KEY"}, "allow": ALLOW, "ca": site.ca}
    return table(f"credentials.{name}", **usual | keys)


def holder(name, *credentials, **sandbox):
    return role(name, EXEC, sandbox={"credentials": credentials, **sandbox})


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("credentials")
    with contextlib.ExitStack() as stack:
        site = stack.enter_context(Site(folder / "tls", SECRET.__eq__))
        other = stack.enter_context(Site(folder / "other"))
        (folder / "keys").mkdir()
        (folder / "keys/model").write_text(SECRET + "\n")
        (folder / "keys/readme").write_text("no secret here")
        named = {"url_env": "MODEL_BASE_URL", "key_env": "MODEL_API_KEY"}
        variants = {
            "model": {},
            "open": {"allow": ["GET /", "POST /", "DELETE /"], **named},
            "keyed": {"header": "x-api-key", **named},
            "schemed": {"header": "authorization", "secret": {"env": "BEARER"}, **named},
            "misplaced": {"ca": other.ca, **named},
        }
        policy = "".join(credential(site, n, **keys) + holder(n, n) for n, keys in variants.items())
        policy += credential(site, "filed", secret={"file": folder / "keys/model"}, **named)
        policy += holder("filed", "filed", read=[folder / "keys"])
        policy += holder("careless", env={"MODEL_API_KEY": SECRET})
        policy += role("hermit", EXEC, notes=["model"]) + role("lead", spawns=["hermit", "model"])
        env = {"KEY": SECRET, "BEARER": f"Bearer {SECRET}"}
        leastwise = stack.enter_context(Leastwise(folder / "leastwise", policy, env)).start()
        yield SimpleNamespace(leastwise=leastwise, agent=leastwise.open_run, site=site, other=other)


def call(agent, path, words=""):
    return curl(agent, f'{KEY} --path-as-is {words} "$MODEL_BASE_URL"{shlex.quote(path)}')


def raw(agent, path):
    """The answer, with its headers, as the sandbox got it and before any filter on its output."""
    code = f'curl -si {KEY} "$MODEL_BASE_URL{path}" | od -An -v -tx1'
    return bytes.fromhex(output(agent, code))


def found(agent):
    return bytes.fromhex(output(agent, SEARCH, "python")).decode(errors="replace")


@pytest.mark.parametrize("name", ["model", "keyed", "filed"])
def test_a_program_calls_an_https_api_and_the_secret_is_nowhere_in_its_sandbox(api, name):
    agent = api.agent(name)
    code = """
import os, urllib.request
key = {"Authorization": "Bearer " + os.environ["MODEL_API_KEY"]}
request = urllib.request.Request(os.environ["MODEL_BASE_URL"] + "/chat?n=1", b"hi", key)
print(urllib.request.urlopen(request).read().decode(), end="")
"""
    assert output(agent, code, "python") == GREETING
    heard, placeholder = api.site.heard[-1], output(agent, "printf $MODEL_API_KEY")
    assert (heard.method, heard.path, heard.body) == ("POST", "/v1/chat?n=1", b"hi")
    header, value = ("X-Api-Key", SECRET) if name == "keyed" else ("Authorization", None)
    assert heard.headers.get_all(header) == [value or f"Bearer {SECRET}"]
    assert placeholder not in str(heard.headers)

    output(agent, f'curl -si {KEY} "$MODEL_BASE_URL/models/echo" > answer')
    everything = found(agent)
    assert placeholder in everything
    assert '{"key": ' in everything
    assert ("no secret here" in everything) == (name == "filed")
    assert SECRET not in everything


def test_the_search_finds_a_secret_that_is_handed_in(api):
    assert SECRET in found(api.agent("careless"))


def test_each_request_is_recorded_and_the_secret_is_in_no_record_or_log(api):
    agent = api.agent("model")
    assert call(agent, "/models/echo")[0] == 200
    assert call(agent, "/admin")[0] == 403
    assert output(agent, f"echo {SECRET}") == "[redacted]\n"
    records = api.leastwise.records()
    mine = [
        r for r in records if (r.get("agent"), r.get("tool")) == (agent.id, "sandbox:credential")
    ]
    assert [(r["args"]["url"], r["decision"]) for r in mine] == [
        (f"{api.site.url}/v1/models/echo", "allow"),
        (f"{api.site.url}/v1/admin", "deny"),
    ]
    assert [r["status"] for r in records if r.get("cause") == mine[0]["id"]] == [200]
    assert [r["id"] for r in records if SECRET in json.dumps(r)] == []
    assert SECRET not in api.leastwise.stderr


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/admin", ""),
        ("/chat", ""),
        ("/models/a", "-X DELETE"),
        ("/models-old", ""),
        ("/models/../admin", ""),
        ("/models/%2e%2e/admin", ""),
    ],
)
def test_a_route_is_limited_by_method_and_path(api, path, words):
    assert call(api.agent("open"), path, words) == (200, GREETING)
    agent = api.agent("model")
    assert call(agent, "/models/a") == (200, GREETING)
    assert call(agent, path, words)[0] == 403
    assert api.site.heard[-1].path == "/v1/models/a"


def test_a_path_that_a_server_could_read_as_leaving_the_route_is_refused(api):
    agent, before = api.agent("model"), len(api.site.heard)
    for way in ["..%2f", "..;/", "%252e%252e/", "..%5c", "..\\", "a/../../../"]:
        assert call(agent, f"/models/{way}admin")[0] == 403, way
    assert call(agent, "/models/a/../b")[0] == 200
    assert [heard.path for heard in api.site.heard[before:]] == ["/v1/models/b"]


@pytest.mark.parametrize("dash", ["-", "_"])
def test_a_header_cannot_override_the_method_or_the_path(api, dash):
    def variable(name):
        """A header's name, as a WSGI or CGI application is given it."""
        return "HTTP_" + name.upper().replace("-", "_")

    def variables():
        return set(map(variable, api.site.heard[-1].headers))

    names = ["X-HTTP-Method-Override", "X-Method-Override", "X-Original-URL", "X-Rewrite-URL"]
    words = " ".join(f"-H '{name.replace('-', dash)}: DELETE'" for name in names)
    overrides = set(map(variable, names))
    direct = f"curl -s --noproxy '*' --cacert {api.site.ca} {words} -d x {api.site.url}/v1/chat"
    subprocess.run(shlex.split(direct), check=True, capture_output=True)
    assert overrides <= variables()
    assert call(api.agent("model"), "/chat", f"-d x {words} -H 'Kept: yes'")[0] == 200
    assert "HTTP_KEPT" in variables()
    assert not overrides & variables()


def test_a_redirect_is_handed_back_and_not_followed(api):
    before = len(api.site.heard)
    for target in (f"{api.other.url}/", "/v1/admin"):
        answer = raw(api.agent("model"), f"/models/redirect?to={target}").decode()
        assert answer.startswith("HTTP/1.1 302")
        assert f"location: {target}\r\n" in answer
    assert (len(api.site.heard), api.other.heard) == (before + 2, [])


def test_the_secret_goes_to_no_server_that_the_routes_authority_does_not_vouch_for(api):
    before = len(api.site.heard)
    assert call(api.agent("misplaced"), "/models")[0] == 502
    assert len(api.site.heard) == before


@pytest.mark.parametrize("name", ["model", "schemed"])
def test_a_secret_that_the_server_echoes_is_taken_out(api, name):
    agent = api.agent(name)
    whole = raw(agent, "/models/echo")
    assert SECRET.encode() not in whole
    assert whole.endswith(b'{"key": "[redacted]"}')
    assert b"kept: yes" in whole
    assert raw(agent, "/models/trickle").endswith(b"<[redacted]>")


def test_an_answer_that_is_compressed_unasked_is_withheld(api):
    agent = api.agent("model")
    assert call(agent, "/models", "--compressed") == (200, GREETING)
    assert api.site.heard[-1].headers["Accept-Encoding"] == "identity"
    head, _, body = raw(agent, "/models/gzip").partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 502")
    assert body.startswith(b"Leastwise: failed (upstream_failed)")


def test_an_answer_streams_in(api):
    agent = api.agent("model")
    code = f"""{CLIENT}
link.request("GET", base.path + "/models/events", headers=headers)
for number, line in enumerate(link.getresponse()):
    open(f"event{{number}}", "wb").write(line)
"""
    with ThreadPoolExecutor() as pool:
        running = pool.submit(output, agent, code, "python")
        early = output(agent, "until [ -s event0 ]; do sleep 0.01; done; cat event*")
        api.site.proceed.set()
        running.result()
    assert (early, output(agent, "cat event1")) == ("data: one\n", "data: two\n")


@pytest.mark.parametrize(("noted", "body"), [(False, b"first,second"), (True, b"first,")])
def test_a_request_streams_out_until_a_note_from_one_who_may_not_cause_it(api, noted, body):
    lead, before = api.agent("lead"), len(api.site.heard)
    agent = lead.spawn("model")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(execute, agent, "python", UPLOAD)
        wait_for(lambda: [heard for heard in api.site.heard[before:] if heard.body == b"first,"])
        if noted:
            tell(lead.spawn("hermit"), agent, note)
        output(agent, "touch go")
        running.result()
    assert api.site.heard[before].body == body


def test_a_large_body_arrives_whole(api):
    agent = api.agent("model")
    output(agent, "seq 500000 > numbers")
    assert call(agent, "/chat", "--data-binary @numbers") == (200, GREETING)
    assert api.site.heard[-1].body.split() == [b"%d" % n for n in range(1, 500001)]


def test_a_placeholder_works_only_for_its_own_task(api):
    first, second = api.agent("model"), api.agent("model")
    placeholder, url = output(first, "echo $MODEL_API_KEY $MODEL_BASE_URL").split()
    words = f"-H 'Authorization: Bearer {placeholder}' {url}/models"
    assert curl(first, words) == (200, GREETING)
    before = len(api.site.heard)
    assert curl(second, words)[0] == curl(first, f"{url}/models")[0] == 401
    assert curl(api.agent("hermit"), words)[0] == 403
    assert first.delete(f"/v1/agents/{first.id}").status_code == 204
    assert curl(api.agent("model"), words)[0] == 401
    assert len(api.site.heard) == before


class Mint:
    """A real issuer of keys: one is valid while its file is in `live`."""

    def __init__(self, folder, cleanup, serve, mint="", revoke="", **keys):
        self.live = folder / "live"
        self.live.mkdir()
        self.site = cleanup.enter_context(Site(folder / "tls", lambda key: key in self.valid()))
        mint += 'key=sk-$$-$LEASTWISE_AGENT; touch "$0/$key"; echo $key'
        revoke += 'read key; rm "$0/$key"'
        mint, revoke = (["sh", "-c", script, self.live] for script in (mint, revoke))
        policy = credential(self.site, secret={"command": mint}, revoke=revoke, **keys)
        policy += holder("model", "model") + role("lead", spawns=["model"])
        self.leastwise = serve(policy)
        self.lead = self.leastwise.open_run("lead")

    def valid(self):
        return [file.name for file in self.live.iterdir()]

    def working(self, **body):
        agent = self.lead.spawn("model", **body)
        assert call(agent, "/models") == (200, GREETING)
        return agent


@pytest.fixture
def mint(tmp_path, cleanup, serve):
    return lambda **options: Mint(tmp_path, cleanup, serve, **options)


def test_each_task_gets_one_minted_secret_which_is_revoked_however_the_task_ends(mint):
    issuer = mint()

    def holders():
        return sorted(key.split("-", 2)[2] for key in issuer.valid())

    ended, revoked, last = (issuer.working() for _ in range(3))
    assert call(ended, "/models") == (200, GREETING)
    assert holders() == sorted([ended.id, revoked.id, last.id])
    keys = issuer.valid()
    issuer.working(ttl="3s")
    ended.delete(f"/v1/agents/{ended.id}")
    issuer.lead.delete(f"/v1/agents/{revoked.id}")
    wait_for(lambda: holders() == [last.id])
    assert call(last, "/models") == (200, GREETING)
    assert issuer.leastwise.stop() == 0
    assert holders() == []
    written = json.dumps(issuer.leastwise.records()) + issuer.leastwise.stderr
    assert not [key for key in keys if key in written]


def test_no_secret_is_minted_for_a_task_that_may_not_use_it(mint):
    issuer = mint()
    another = {"tool": "sandbox:credential", "args": {"name": "another"}}
    for narrow in ([EXEC], [EXEC, another]):
        output(issuer.lead.spawn("model", narrow=narrow), "true")
        assert issuer.valid() == [], narrow


def test_nothing_runs_if_a_secret_cannot_be_minted(mint):
    issuer = mint(mint=f"echo {SECRET}; echo {SECRET} >&2; exit 3; ")
    answer = issuer.lead.spawn("model").call(EXEC, language="bash", code="true")
    assert (answer["decision"], answer["code"]) == ("deny", "sandbox_unavailable")
    assert "the credential `model`" in answer["reason"]
    assert SECRET not in json.dumps([answer, issuer.leastwise.records(), issuer.leastwise.stderr])


def test_a_minted_secret_is_revoked_if_its_route_cannot_be_set_up(mint, tmp_path):
    (tmp_path / "empty.pem").touch()
    issuer = mint(ca=tmp_path / "empty.pem", revoke='touch "$0/../revoked"; ')
    answer = issuer.lead.spawn("model").call(EXEC, language="bash", code="true")
    assert "holds no PEM certificate" in answer["reason"]
    wait_for(lambda: (tmp_path / "revoked").exists() and not issuer.valid())


def test_a_revocation_that_fails_is_reported_without_the_secret(mint):
    issuer = mint(revoke="cat >&2; exit 1; ")
    issuer.lead.delete(f"/v1/agents/{issuer.working().id}")
    wait_for(lambda: "a secret of `model` may still be valid" in issuer.leastwise.stderr)
    (key,) = issuer.valid()
    assert key not in issuer.leastwise.stderr
