"""The console over plain HTTP: who gets in, which forms count, and how much a page holds."""

import contextlib
import copy
import html
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from support.browser import ask_to_mail, can_act, launder, login_link, open_console
from support.harness import role
from support.host_tools import APP
from support.raw_mcp import PATIENCE

PAGES = ["/console", "/console/alerts", "/console/approvals", "/console/answers"]
PAGES += ["/console/runs", "/console/records"]


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with open_console(tmp_path_factory.mktemp("console")) as office:
        yield office


@pytest.fixture
def leastwise(office):
    return office.leastwise


@pytest.fixture
def session(leastwise):
    return Session(leastwise)


def send(method, url, **options):
    """With no jar, so that no cookie goes unless a test sends it."""
    return httpx.request(method, url, timeout=PATIENCE, trust_env=False, verify=False, **options)


class Session:
    def __init__(self, leastwise, public=None):
        self.url, self.origin = leastwise.url, public or leastwise.url
        link = login_link(leastwise, *(["--url", public] if public else []))
        self.login = send("GET", self.url + link.removeprefix(self.origin))
        self.cookie, *self.attributes = self.login.headers["set-cookie"].split("; ")
        self.csrf = re.search(r'name="csrf" value="(.+?)"', self.get("/console").text)[1]

    def get(self, path):
        return send("GET", self.url + path, headers={"Cookie": self.cookie})

    def post(self, path, headers=None, **form):
        """A header or a field that is `None` is left out."""
        headers = {"Cookie": self.cookie, "Origin": self.origin} | (headers or {})
        headers, form = (
            {name: value for name, value in each.items() if value is not None}
            for each in (headers, {"csrf": self.csrf} | form)
        )
        return send("POST", self.url + path, headers=headers, data=form)

    def pages(self, path):
        while path:
            text = self.get(path).raise_for_status().text
            yield text
            onward = re.search(r'href="([^"]+)" rel="next"', text)
            path = onward and html.unescape(onward[1])

    def listed(self, path, tag):
        """The ids of these elements, on every page."""
        pages = [re.findall(rf'<{tag} [^>]*?\bid="(.+?)"', text) for text in self.pages(path)]
        assert len(pages) > 1
        return [id for page in pages for id in page]


def in_store(leastwise, sql, *values):
    with contextlib.closing(sqlite3.connect(leastwise.state / "leastwise.db")) as store, store:
        return store.execute(sql, values).fetchall()


def test_a_link_logs_in_only_one_of_all_who_open_it(leastwise):
    link = login_link(leastwise)
    assert "set-cookie" not in send("HEAD", link).headers
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: send("GET", link), range(8)))
    outcomes = sorted((answer.status_code, "set-cookie" in answer.headers) for answer in answers)
    assert outcomes == [(200, True)] + [(401, False)] * 7


def test_a_link_expires_in_minutes_and_a_session_in_hours(leastwise, session):
    def age(minutes):
        in_store(leastwise, "UPDATE passes SET expires = expires - ?", minutes * 60_000)

    link = login_link(leastwise)
    age(5)
    assert send("GET", link).status_code == 401
    assert session.get("/console").status_code == 200
    age(12 * 60)
    assert session.get("/console").status_code == 401


def test_a_link_is_no_session_and_a_session_is_no_link(leastwise, session):
    name, secret = session.cookie.split("=")
    assert send("GET", f"{leastwise.url}/console/login?code={secret}").status_code == 401
    session.cookie = f"{name}={login_link(leastwise).split('=')[1]}"
    assert session.get("/console").status_code == 401


def test_neither_secret_is_stored(leastwise, session):
    secrets = [login_link(leastwise).split("=")[1], session.cookie.split("=")[1], session.csrf]
    files = [path.read_text("latin-1") for path in leastwise.state.rglob("*") if path.is_file()]
    assert not any(secret in text for secret in secrets for text in [*files, leastwise.stderr])
    assert leastwise.records()[-1]["kind"] == "login"


def test_the_cookie_is_strict_and_with_https_secure(leastwise, session):
    assert {"HttpOnly", "SameSite=Strict", "Path=/console"} <= set(session.attributes)
    assert "Secure" not in session.attributes
    assert "Secure" in Session(leastwise, "https://leastwise.test").attributes


def test_forms_work_behind_a_proxy(office):
    session, agent = Session(office.leastwise, "https://leastwise.test"), office.clean()
    revoke, host = f"/console/revoke/{agent.run}", {"Host": "leastwise.test"}
    assert session.post(revoke, host | {"Origin": "http://leastwise.test"}).status_code == 403
    assert session.post(revoke, host).status_code == 303
    assert session.post(revoke).status_code == 303
    assert not can_act(office, agent)


@pytest.mark.parametrize("url", ["leastwise.test", "ftp://leastwise.test", "http://a.test/path"])
def test_a_url_that_is_no_origin_is_refused(leastwise, url):
    printed = leastwise.cli("console", "--url", url)
    assert (printed.returncode, printed.stdout) == (2, "")


def test_with_no_serve_the_command_says_what_to_do(install):
    leastwise = install(role("solo"))
    leastwise.stdio("solo")
    printed = leastwise.cli("console")
    assert printed.returncode == 2 and "--url" in printed.stderr


def test_a_session_holds_on_another_process_until_its_logout(serve, cleanup):
    first = serve(role("solo"))
    here, second = Session(first), copy.copy(first)
    cleanup.callback(second.start().stop)
    there = copy.copy(here)
    there.url = there.origin = second.url
    assert login_link(first).startswith(second.url)
    assert there.get("/console").status_code == 200
    assert there.post("/console/logout").status_code == 200
    assert here.get("/console").status_code == 401


def test_no_bearer_credential_opens_the_console(office, leastwise, session):
    agent, _, approval = ask_to_mail(office)
    paths = [*PAGES, f"/console/runs/{agent.run}", f"/console/records/{agent.id}"]
    for path in [*paths, f"/console/approvals/{approval}", f"/console/agents/{agent.id}"]:
        assert session.get(path).status_code == 200
        for caller in (leastwise.host, leastwise.approver, agent):
            cookie = {"Cookie": f"{session.cookie.split('=')[0]}={caller.credential}"}
            assert send("GET", leastwise.url + path, headers=cookie).status_code == 401
            bearer = {"Authorization": f"Bearer {caller.credential}"}
            assert send("GET", leastwise.url + path, headers=bearer).status_code == 401


@pytest.mark.parametrize("path", ["/v1/alerts", "/v1/approvals", "/mcp"])
def test_no_cookie_opens_the_api(leastwise, session, path):
    assert session.get(path).status_code == 401
    bearer = {"Authorization": f"Bearer {session.cookie.split('=')[1]}"}
    assert send("GET", leastwise.url + path, headers=bearer).status_code == 401


def test_an_isolated_agent_has_no_console(install):
    code = """
import http.client, os
for path in ("/healthz", "/console", "/console/login", "/console/console.css"):
    runtime = http.client.HTTPConnection(os.environ["LEASTWISE_URL"].removeprefix("http://"))
    runtime.request("GET", path)
    print(runtime.getresponse().status)
"""
    printed = install(role("solo")).cli("run", "--role", "solo", "--", "python3", "-c", code)
    assert printed.stdout.split() == ["200", "404", "404", "404"], printed.stderr


def test_a_form_needs_the_cookie_the_token_and_the_origin(office, leastwise, session):
    (agent, call, approval), team = ask_to_mail(office), launder(office)
    alerts = leastwise.host.get(f"/v1/alerts?run={team.lead.run}").json()["alerts"]
    actions = [f"approvals/{approval}", f"alerts/{alerts[0]['id']}", f"revoke/{team.lead.run}"]
    actions = [f"/console/{action}" for action in [*actions, "logout"]]
    others, before = Session(leastwise).csrf, leastwise.records()
    for action in actions:
        assert session.post(action, {"Cookie": None}, approve="true").status_code == 401
        for csrf in (None, "", others):
            assert session.post(action, csrf=csrf, approve="true").status_code == 403
        for origin in (None, "null", "http://evil.test", "http://127.0.0.1:1"):
            assert session.post(action, {"Origin": origin}, approve="true").status_code == 403
        session.get(f"{action}?csrf={session.csrf}&approve=true")
    assert leastwise.records() == before
    assert office.attempt(agent, "mail", **call) == "ask"

    assert [session.post(each, approve="true").status_code for each in actions] == [303] * 3 + [200]
    assert office.attempt(agent, "mail", **call) == "done"
    assert not can_act(office, team.lead)


def test_every_answer_has_the_headers(leastwise, session):
    answers = [session.get(path) for path in [*PAGES, "/console/console.js", "/console/nothing"]]
    answers += [session.login, send("GET", f"{leastwise.url}/console"), session.post("/console")]
    for answer in answers:
        policy = answer.headers["content-security-policy"].split("; ")
        policy = dict(directive.split(" ", 1) for directive in policy)
        assert set(policy.values()) == {"'none'", "'self'"}
        assert policy["default-src"] == policy["frame-ancestors"] == policy["base-uri"] == "'none'"
        assert policy["form-action"] == "'self'"
        assert answer.headers["x-content-type-options"] == "nosniff"
        assert answer.headers["cache-control"] == "no-store"
        assert answer.headers["referrer-policy"] == "same-origin"


def test_what_does_not_exist_or_is_over_gets_a_plain_answer(office, session):
    _, _, approval = ask_to_mail(office)
    for path in ("runs/run_0", "records/call_0", "records/%00", "approvals/apr_0", "records/%ff"):
        assert session.get(f"/console/{path}").status_code == 404
    for path in ("revoke/run_0", "alerts/alert_0", "approvals/apr_0"):
        assert session.post(f"/console/{path}", approve="true").status_code == 404
    assert session.get("/console?before=%3Cb%3E").status_code == 400
    answer = f"/console/approvals/{approval}"
    statuses = [session.post(answer, approve=word).status_code for word in (None, "false", "true")]
    assert statuses == [400, 303, 409]


def test_a_long_call_can_be_approved_only_where_all_of_it_is_shown(office, session):
    body = "padding " * 20_000 + "and the last word"
    _, _, approval = ask_to_mail(office, body)
    form = f'action="/console/approvals/{approval}"'
    queue = "".join(session.pages("/console/approvals"))
    assert f'href="/console/approvals/{approval}"' in queue and form not in queue
    whole = session.get(f"/console/approvals/{approval}").text
    assert body in whole and form in whole


def test_a_question_names_its_user_as_text(serve):
    leastwise = serve(APP + role("lead", ask=["app.wipe"]))
    leastwise.open_run("lead", user="<b>ada").call("app.wipe")
    assert "<code>&lt;b&gt;ada</code>" in Session(leastwise).get("/console/approvals").text


def test_runs_alerts_and_approvals_are_paged(tmp_path):
    with open_console(tmp_path) as office:
        asked = [ask_to_mail(office) for _ in range(30)]
        session, runs = Session(office.leastwise), [agent.run for agent, _, _ in reversed(asked)]
        session.post(f"/console/revoke/{runs[0]}")
        assert session.listed("/console", "tr") == runs
        assert session.listed("/console?live=true", "tr") == runs[1:]
        assert session.listed("/console/approvals", "article") == [id for _, _, id in asked[:-1]]
        alerts = office.leastwise.host.get("/v1/alerts").json()["alerts"]
        # The revoked run's is no longer held, so it comes last.
        ids = [alert["id"] for alert in alerts]
        assert session.listed("/console/alerts", "article") == [*ids[1:], ids[0]]


def test_a_huge_run_is_drawn_in_part_and_listed_whole(office, leastwise, session):
    lead = office.clean("lead")
    path = f"/console/runs/{lead.run}"
    assert "The graph is cut" not in session.get(path).text
    for _ in range(65):
        lead.delete(f"/v1/agents/{lead.spawn('reader').id}")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: lead.call("office.absent"), range(1000)))
    page = session.get(path).text
    assert page.count('id="node-') == 60
    assert "the first 60 agents" in page and "the last 1000 records" in page
    records = [record["id"] for record in leastwise.records() if record.get("run") == lead.run]
    assert session.listed(path, "li") == records[::-1]


def test_a_text_that_a_model_was_not_shown_stands_in_its_run(office, session):
    agent = office.clean()
    withheld = {"content_sha256": "ab", "characters": 42, "why": "unknown_origin"}
    assert agent.post("/v1/withheld", withheld).status_code == 204
    assert agent.post("/v1/withheld", withheld | {"from": office.clean().id}).status_code == 404
    page = session.get(f"/console/runs/{agent.run}").text
    assert page.count("was not shown 42 characters of unknown origin") == 1
