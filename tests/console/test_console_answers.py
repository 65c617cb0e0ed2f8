"""Named approvers and the history of answers, over plain HTTP as with no script."""

import html
import re

import httpx
import pytest

from support.browser import ask_to_mail, launder, login_link, open_console
from support.harness import wait_for
from support.office import EVE
from support.raw_mcp import PATIENCE


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with open_console(tmp_path_factory.mktemp("answers")) as office:
        yield office


class Person:
    """Adds an approver, and logs in as that."""

    def __init__(self, office, name, *users):
        leastwise, self.jar = office.leastwise, httpx.Cookies()
        limits = [word for user in users for word in ("--user", user)]
        assert leastwise.cli("operators", "add", name, "--as", "approver", *limits).returncode == 0
        self.url = leastwise.url
        self.jar = self.send("GET", login_link(leastwise, "--as", name)).cookies
        self.csrf = re.search(r'name="csrf" value="(.+?)"', self.get("/approvals").text)[1]

    def send(self, method, url, **options):
        options |= {"cookies": self.jar, "timeout": PATIENCE, "trust_env": False}
        return httpx.request(method, url, **options)

    def get(self, path):
        return self.send("GET", f"{self.url}/console{path}")

    def post(self, path, page="", **form):
        headers = {"Origin": self.url, "Referer": f"{self.url}/console{page}"}
        form["csrf"] = self.csrf
        return self.send("POST", f"{self.url}/console{path}", headers=headers, data=form)

    def history(self):
        """The text of each line by its question's id, from every page."""
        lines, path = {}, "/history"
        while path:
            page = self.get(path).raise_for_status().text
            for id, line in re.findall(r'<li [^>]*id="(apr_.+?)">(.+?)</li>', page):
                assert id not in lines
                lines[id] = words(line)
            onward = re.search(r'href="/console([^"]+)" rel="next"', page)
            path = onward and onward[1]
        return lines


def words(markup):
    return html.unescape(re.sub("<.+?>", "", markup))


def ask_for(office, user):
    agent = office.taint(office.leastwise.open_run("assistant", request="Tidy.", user=user))
    return agent, office.ask(agent, "mail", to=EVE, body=f"For {user}")


def test_the_record_names_the_approver_of_each_action(office):
    ada, (_, approval), team = Person(office, "ada"), ask_for(office, "named"), launder(office)
    [alert, *_] = office.leastwise.host.get(f"/v1/alerts?run={team.lead.run}").json()["alerts"]
    actions = [f"/approvals/{approval}", f"/answers/{approval}", f"/alerts/{alert['id']}"]
    for action in [*actions, f"/revoke/{team.lead.run}"]:
        assert ada.post(action, remember="always").status_code == 303
    named = [record["kind"] for record in office.leastwise.records() if record.get("by") == "ada"]
    assert named == ["login", "answer", "forget", "acknowledge", "end"]
    assert re.search("Approved by ada at .* forgotten by ada", ada.history()[approval])


def test_only_a_current_approver_is_let_in(office):
    leastwise, gone = office.leastwise, Person(office, "gone")
    link = login_link(leastwise, "--as", "gone")
    assert leastwise.cli("operators", "revoke", "gone").returncode == 0
    assert leastwise.cli("operators", "add", "ci", "--as", "host").returncode == 0
    assert gone.get("/approvals").status_code == gone.send("GET", link).status_code == 401
    for name in ("gone", "ci", "nobody", "console", ""):
        printed = leastwise.cli("console", "--as", name)
        assert printed.returncode != 0 and printed.stdout == ""
        assert "there is no approver" in printed.stderr


def test_a_limited_approver_gets_nothing_of_other_users(office):
    desk, boss = Person(office, "desk", "bo", "cy"), Person(office, "boss")
    (own_agent, own), (agent, other) = ask_for(office, "bo"), ask_for(office, "di")
    (_, kept), (_, _, of_nobody) = ask_for(office, "eli"), ask_to_mail(office)
    assert boss.post(f"/approvals/{kept}", remember="always").status_code == 303
    foreign, before = [other, kept, of_nobody], office.leastwise.records()

    assert desk.get("").headers["location"] == "/console/approvals"
    asked = f"/approvals?shown={','.join(foreign)}&answered={','.join(foreign)}"
    for path in (asked, "/history", "/answers", "/counts"):
        page = desk.get(path).raise_for_status().text
        assert "<title>(1) " in page and not any(id in page for id in foreign)
        assert "/console/alerts" not in page
    closed = ["/alerts", "/runs", "/records", f"/runs/{agent.run}", f"/records/{agent.id}"]
    for path in [*closed, f"/agents/{agent.id}", f"/revoke/{own_agent.run}"]:
        assert boss.get(path).status_code == 200
        assert desk.get(path).status_code == 403
    for id in foreign:
        assert desk.get(f"/approvals/{id}").status_code == 404
        assert desk.post(f"/approvals/{id}", approve="true").status_code == 404
        assert desk.post(f"/answers/{id}").status_code == 404
    assert desk.post("/approvals", ids=f"{own},{other}", approve="true").status_code == 404
    assert desk.post(f"/revoke/{agent.run}").status_code == 403
    assert desk.post("/alerts/alert_0").status_code == 403
    assert office.leastwise.records() == before

    assert desk.post(f"/approvals/{own}", remember="run").status_code == 303
    assert office.attempt(own_agent, "mail", to=EVE, body="For bo") == "done"
    assert list(desk.history()) == [own] and own in desk.get("/answers").text
    assert desk.post("/logout").status_code == 200


def test_the_history_is_paged_and_tells_what_became_of_each_call(office):
    pat = Person(office, "pat", "ann", "bea")
    asked = [ask_for(office, ["ann", "bea"][n % 2]) for n in range(28)][::-1]
    for n, (_, approval) in enumerate(asked):
        pat.post(f"/approvals/{approval}", approve=str(n != 0).lower())
    assert office.attempt(asked[1][0], "mail", to=EVE, body="For ann") == "done"
    assert office.leastwise.cli("revoke", asked[2][0].run).returncode == 0
    history = pat.history()
    assert list(history) == [approval for _, approval in asked][::-1]
    told = ["Refused by pat", "The call went ahead", "its agent was revoked", "not gone ahead yet"]
    for (_, approval), outcome in zip(asked, told, strict=False):
        assert outcome in history[approval] and EVE in history[approval]
    assert list(Person(office, "all").history())[:28] == list(history)


def test_a_form_that_is_sent_twice_leads_back_to_its_card(office):
    sam, (_, _, approval) = Person(office, "sam"), ask_to_mail(office)
    for _ in range(2):
        sent = sam.post(f"/approvals/{approval}", "/approvals?after=apr_0", remember="run")
        back = f"/console/approvals?answered={approval}&after=apr_0#{approval}-answer"
        assert sent.headers["location"] == back
    assert f'id="{approval}-answer"' in sam.get(back.removeprefix("/console")).text
    late = sam.post(f"/approvals/{approval}", approve="false")
    assert late.status_code == 409
    assert re.search("changed nothing.*office.mail.*Approved by sam", words(late.text), re.S)
    for _ in range(2):
        sent = sam.post(f"/answers/{approval}", "/answers?after=apr_0")
        assert sent.headers["location"] == "/console/answers?after=apr_0"


def test_an_answer_after_an_expiry_says_so_and_an_archive_takes_the_history(tmp_path):
    with open_console(tmp_path, '[approvals]\nttl = "2s"\n') as office:
        kim, (agent, _, unused) = Person(office, "kim"), ask_to_mail(office)
        assert office.answer(unused) == 200
        approval = office.ask(agent, "mail", to=EVE)
        wait_for(lambda: not office.pending())
        late = kim.post(f"/approvals/{approval}", approve="true")
        assert late.status_code == 409 and "expired before anyone answered" in late.text
        assert "expired before the agent used it" in kim.history()[unused]
        assert office.leastwise.cli("revoke", agent.run).returncode == 0
        archived = office.leastwise.cli("audit", "archive", "--older-than", "0s", tmp_path / "old")
        assert archived.returncode == 0, archived.stderr
        assert kim.history() == {}
