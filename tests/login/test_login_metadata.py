"""What a hostile or broken server can't make `login` do."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest

from support.harness import role, table
from support.logins import log_in

RESOURCE, METADATA = "/described", "/.well-known/oauth-authorization-server"
ESCAPES = "\x1b]0;title\x07\x1b[2J\u202e\nnotes: logged in"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, (_, _, path, query, _) = self.server, urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        site.heard.append((path, f"{sent} {self.headers}"))
        status, headers, body = 200, {}, site.documents.get(path)
        if path in site.redirects:
            status, headers = 307, {"Location": site.redirects[path]}
        elif path == "/mcp":
            status, headers = 401, {"WWW-Authenticate": site.challenge}
        elif path == "/authorize":
            asked = {name: values[0] for name, values in parse_qs(query).items()}
            back = urlencode({"state": asked["state"], **site.response})
            status, headers = 302, {"Location": f"{asked['redirect_uri']}?{back}"}
        elif callable(body):
            status, body = body(sent)
        elif body is None:
            status = 404
        text = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(text)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    """A server and its authorization server, which are honest until a test changes them."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = url = f"http://127.0.0.1:{self.server_port}"
        self.heard, self.redirects, self.response = [], {}, {"code": "the-code-for-ann"}
        self.challenge = (
            'Basic realm="a, scope=\\"not-this\\"", '
            f'bearer scope=read , Resource_Metadata = "{url}{RESOURCE}", DPoP scope="nor-this"'
        )
        self.documents = {
            RESOURCE: {"resource": f"{url}/mcp", "authorization_servers": [url]},
            METADATA: {
                "issuer": url,
                "authorization_endpoint": f"{url}/authorize",
                "token_endpoint": f"{url}/token",
                "registration_endpoint": f"{url}/register",
                "code_challenge_methods_supported": ["S256"],
            },
            "/register": {"client_id": "client"},
            "/token": {"access_token": "the-access-token", "refresh_token": "the-refresh-token"},
        }
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def policy(self, **keys):
        return table("servers.notes", url=f"{self.url}/mcp", **keys) + role("worker", "notes.*")


@pytest.fixture
def site():
    with Site() as site:
        yield site


def is_plain(text):
    return all(line.isprintable() for line in text.split("\n")) and "\nnotes: logged" not in text


def test_the_honest_site_gives_a_login_that_it_cannot_revoke(install, site):
    leastwise = install(site.policy())
    assert f"notes: logged in at {site.url}, with the scope read\n" in log_in(leastwise).said
    logout = leastwise.cli("logout", "notes")
    assert logout.returncode == 1 and "were not revoked" in logout.stdout
    assert leastwise.cli("login").stdout == "notes: not logged in\n"


@pytest.mark.parametrize("spelling", ["http://{}", "HTTP://{}/", "http://{}/mcp/"])
def test_a_resource_is_sent_as_the_server_spells_it(install, site, spelling):
    site.documents[RESOURCE]["resource"] = resource = spelling.format(urlsplit(site.url).netloc)
    login = log_in(install(site.policy()))
    assert login.returncode == 0 and urlencode({"resource": resource}) + "&" in login.address


def test_a_revocation_endpoint_that_wants_an_empty_secret_gets_one(install, site):
    site.documents[METADATA]["revocation_endpoint"] = f"{site.url}/revoke"
    site.documents["/revoke"] = lambda sent: (
        (200, {}) if "client_secret=&" in sent else (400, {"error": "invalid_request"})
    )
    leastwise = install(site.policy())
    log_in(leastwise)
    assert "the login is revoked" in leastwise.cli("logout", "notes").stdout


@pytest.mark.parametrize(
    ("document", "key", "value", "why"),
    [
        (METADATA, "authorization_endpoint", "javascript:alert(1)", "no plain HTTP address"),
        (METADATA, "authorization_endpoint", "file:///nothing", "no plain HTTP address"),
        (METADATA, "authorization_endpoint", "--flag", "no plain HTTP address"),
        (METADATA, "token_endpoint", "http://ann:word@HOST/token", "no plain HTTP address"),
        (METADATA, "token_endpoint", 7, "has no `token_endpoint`"),
        (METADATA, "issuer", ESCAPES, "that of another issuer"),
        (METADATA, "issuer", "http://HOST/other", "that of another issuer"),
        (METADATA, "code_challenge_methods_supported", ["plain"], "doesn't offer PKCE"),
        (METADATA, "registration_endpoint", None, "`oauth.client_id`"),
        (METADATA, "padding", 300_000, "has no OAuth metadata"),
        (RESOURCE, "resource", "http://HOST/mc", "its metadata is for"),
        (RESOURCE, "resource", "http://HOST/mcp/deeper", "its metadata is for"),
        (RESOURCE, "resource", "http://HOST\\@other.example/..", "its metadata is for"),
        (RESOURCE, "resource", "http://other.example@HOST/mcp", "its metadata is for"),
        (RESOURCE, "resource", "http://HOST/other/../mcp", "its metadata is for"),
        (RESOURCE, "resource", "http://HOST/mcp?tenant=other", "its metadata is for"),
        (RESOURCE, "resource", ESCAPES, "its metadata is for"),
        (RESOURCE, "authorization_servers", [], "names no authorization server"),
        (RESOURCE, "authorization_servers", ["file:///nothing"], "no plain HTTP address"),
    ],
)
def test_bad_metadata_is_refused_before_a_browser_opens(install, site, document, key, value, why):
    value = json.loads(json.dumps(value).replace("HOST", urlsplit(site.url).netloc))
    site.documents[document][key] = "x" * value if key == "padding" else value
    login = log_in(install(site.policy()))
    assert (login.returncode, login.address) == (2, None)
    assert why in login.said and is_plain(login.said)


def test_what_a_server_says_stays_text_and_repeats_no_secret(install, site):
    leastwise = install(site.policy())
    site.response = {"error": "access_denied", "error_description": ESCAPES}
    said = log_in(leastwise).said
    assert "refused with `access_denied`" in said and is_plain(said)

    site.response = {"code": "the-code-for-ann"}
    honest = site.documents["/token"]
    site.documents["/token"] = lambda sent: (400, {"error": "no", "error_description": sent})
    said = log_in(leastwise).said
    assert "code=[redacted]" in said and "the-code-for-ann" not in said

    echo, site.documents["/token"] = site.documents["/token"], honest
    assert log_in(leastwise).returncode == 0
    site.documents["/token"] = echo
    told = leastwise.stdio("worker").call("read").text
    assert "refresh_token=[redacted]" in leastwise.stderr
    assert "the-refresh-token" not in told + leastwise.stderr + json.dumps(leastwise.records())


def test_a_code_follows_no_redirect(install, site):
    with Site() as other:
        site.redirects["/token"] = f"{other.url}/token"
        assert log_in(install(site.policy())).returncode == 2
        assert not other.heard


def test_a_clients_secret_stays_with_its_first_issuer(install, site):
    oauth = {"client_id": "mine", "client_secret": {"env": "SECRET"}}
    leastwise = install(site.policy(oauth=oauth), {"SECRET": "the-client-secret"})
    assert log_in(leastwise).returncode == 0
    with Site() as other:
        site.documents[RESOURCE]["authorization_servers"] = [other.url]
        assert "run `leastwise logout notes` first" in log_in(leastwise).said
        leastwise.stdio("worker").call("read")
        assert [path for path, _ in other.heard] == [METADATA]
        leastwise.cli("logout", "notes")
        assert log_in(leastwise).returncode == 0


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"bearer": {"env": "TOKEN"}}, "takes no login"),
        ({"headers": {"X-User": {"run": "TOKEN"}}}, "takes no login"),
        (
            {"headers": {"AUTHORIZATION": "x"}, "oauth": {}},
            "remove `oauth`, or the other credential",
        ),
        ({"oauth": {"client_secret": {"env": "SECRET"}}}, "client_id"),
        ({"oauth": {"client_id": "a", "client_secret": "written out"}}, "`env`"),
        ({"oauth": {"scopes": "a b"}}, "one scope"),
        ({"oauth": {"redirect_uri": "app://callback"}}, "on loopback"),
    ],
)
def test_a_policy_that_cannot_have_a_login_says_why(install, site, keys, why):
    login = log_in(install(site.policy(**keys)))
    assert login.returncode == 2 and why in login.said and not site.heard
