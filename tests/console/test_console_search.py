"""Searching runs and records, and an agent's page. Each answer is compared with the log."""

import html
import itertools
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

from support.browser import ask_to_mail, launder, login_link, open_console
from support.harness import Leastwise, role, wait_for
from support.host_tools import APP
from support.messaging import READ, WRITE, note, open_team, tell
from support.postgres import new_store, open_transaction, psql
from support.processes import beside, sql, store, through
from support.released_store import FROZEN, KEPT, thaw

POLICY = (
    APP
    + role("lead", "app.look", "app.open", ask=["app.wipe"], spawns=["worker"])
    + role("worker", "app.look")
    + role("solo", "app.look")
)
BEHIND = "The search index is catching up"


class Reader:
    """Someone who is logged in."""

    def __init__(self, leastwise):
        self.leastwise = leastwise
        leastwise.http.get(login_link(leastwise, "--url", leastwise.url))

    def get(self, path):
        return self.leastwise.http.get(self.leastwise.url + path)

    def page(self, path):
        """Once the index has caught up."""
        pages = []
        wait_for(lambda: pages.append(self.get(path).raise_for_status().text) or fresh(pages[-1]))
        return pages[-1]

    def search(self, what, **filters):
        """The first page's total, and the ids on all pages."""
        pages = [self.page(f"/console/{what}?{urlencode(filters)}")]
        while onward := re.search(r'href="([^"]+)" rel="next"', pages[-1]):
            pages.append(self.page(html.unescape(onward[1])))
        return total(pages[0]), [id for page in pages for id in listed(page)]

    def assert_finds(self, what, wanted, **filters):
        assert self.search(what, **filters) == (f"{len(wanted):,}", wanted), filters

    def assert_finds_every_record(self):
        records = self.leastwise.records()[::-1]
        self.assert_finds("records", [record["id"] for record in records])
        denials = [record["id"] for record in records if record.get("decision") == "deny"]
        self.assert_finds("records", denials, decision="deny")
        self.assert_finds("runs", [record["id"] for record in records if record["kind"] == "run"])


def fresh(page):
    return BEHIND not in page


def total(page):
    return re.search(r'id="total">(\S+)', page)[1]


def listed(page):
    return re.findall(r'<(?:li|tr) [^>]*?\bid="(.+?)"', page)


def section(page, name):
    return re.search(rf'<section id="{name}".*?</section>', page, re.DOTALL)[0]


def told(page, name):
    """The records that a section of an agent's page lists."""
    return [id.removeprefix(f"{name}-") for id in listed(section(page, name))]


def counts(page):
    """Calls allowed, denials, questions and records."""
    return re.findall(r"<b>(.+?)</b>", re.search(r'id="counts".*?</nav>', page)[0])


def work(leastwise, request="Tidy up.", looks=2, **more):
    lead = leastwise.open_run("lead", request=request, **more)
    worker = lead.spawn("worker")
    for agent in (lead, worker):
        for tool in ["app.wipe", *["app.look"] * looks, "app.pay"]:
            agent.call(tool)
    worker.post("/v1/agents", {"role": "lead"})
    return lead, worker


@pytest.fixture
def leastwise(serve):
    return serve(POLICY)


def test_each_combination_of_filters_finds_the_records_that_the_log_has(leastwise):
    (lead, worker), (_, stranger) = work(leastwise, looks=30), work(leastwise)
    reader = Reader(leastwise)
    records = leastwise.records()[::-1]
    choices = {
        "run": ["", lead.run],
        "agent": ["", worker.id, stranger.id],
        "tool": ["", "app.look", "app.wipe", "app.absent"],
        "decision": ["", "allow", "ask", "deny"],
        "kind": ["", "call"],
    }
    for values in itertools.product(*choices.values()):
        filters = dict(zip(choices, values, strict=True))
        matches = records
        for name, value in filters.items():
            matches = [record for record in matches if not value or record.get(name) == value]
        reader.assert_finds("records", [record["id"] for record in matches], **filters)
    whole = reader.search("records", run=lead.run, agent=worker.id)
    assert whole[1] and reader.search("records", run=lead.run[-5:], agent=worker.id[-5:]) == whole


def test_runs_are_found_by_words_role_user_and_time(leastwise):
    said = ["Refund order 17", "Refund ORDER 18, then tell Zoë", "שלח את הדוח", "请退还订单的钱"]
    users = itertools.cycle(["ada", "bob", "ada"])
    for name, request, _ in itertools.product(["lead", "solo"], said, range(4)):
        last = leastwise.open_run(name, request=request, user=next(users))
    reader = Reader(leastwise)
    runs = [record for record in leastwise.records()[::-1] if record["kind"] == "run"]
    searches = {"": said, "order refund": said[:2], "ZOË 18": said[1:2], "17 18": [], "refun": []}
    searches |= {"הדוח": said[2:3], "订单": said[3:], "🙂": []}
    times = [("", ""), (runs[20]["time"], runs[5]["time"])]
    for q, name, user, (since, until) in itertools.product(
        searches, ["", "solo"], ["", "bob"], times
    ):
        wanted = [
            run["id"]
            for run in runs
            if run["request"] in searches[q]
            and (name in ("", run["role"]) and user in ("", run["user"]))
            and since <= run["time"] <= (until or "z")
        ]
        reader.assert_finds("runs", wanted, q=q, role=name, user=user, since=since, until=until)
    days = {"since": runs[-1]["time"][:10], "until": runs[0]["time"][:10]}
    reader.assert_finds("runs", [run["id"] for run in runs], **days)
    reader.assert_finds("runs", [], since="9999-01-01T00:00")

    for run in (last.run, runs[-1]["id"], last.run):
        assert leastwise.host.post(f"/v1/runs/{run}/turns", {"request": "And hurry"}).is_success
        reader.page("/console")
    reader.assert_finds("runs", [last.run, runs[-1]["id"]], q="hurry")
    reader.assert_finds("runs", [runs[-1]["id"]], q="hurry refund")


def test_a_search_for_common_words_says_that_it_stopped_and_goes_on(leastwise):
    both = leastwise.open_run("solo", request="north south")
    with ThreadPoolExecutor(8) as pool:
        requests = ["north", "south"] * 510
        list(pool.map(lambda request: leastwise.open_run("solo", request=request), requests))
    reader = Reader(leastwise)
    assert "older runs were not searched" in reader.page("/console/runs?q=north+south")
    assert reader.search("runs", q="north south") == ("0+", [both.run])
    count, found = reader.search("runs", q="north")
    assert (count, len(set(found)), len(found)) == ("500+", 511, 511)
    assert total(reader.page("/console/runs")) == "1,021"


def test_a_bad_filter_is_refused_and_markup_in_one_stays_text(leastwise):
    reader = Reader(leastwise)
    bad = ["records?decision=maybe", "records?kind=x", "records?before=x", "runs?since=yesterday"]
    bad += [f"runs?q={'a' * 1001}", f"runs?q={'+'.join(map(str, range(33)))}"]
    assert [reader.get(f"/console/{path}").status_code for path in bad] == [400] * len(bad)
    assert reader.get("/console/agents/ag_0").status_code == 404
    hostile = '"><img src=x>\0\u202e'
    for what, names in {"records": ["run", "agent", "tool"], "runs": ["q", "role", "user"]}.items():
        page = reader.page(f"/console/{what}?{urlencode(dict.fromkeys(names, hostile))}")
        assert total(page) == "0" and not any(part in page for part in ("<img src=x", "\u202e"))
    for extreme in (-(2**63), 2**63 - 1):
        assert reader.get(f"/console/records?before={extreme}").status_code == 200


def test_what_an_observed_run_let_through_is_found(install):
    leastwise = install(POLICY).start("--observe")
    work(leastwise)
    waived = [record["id"] for record in leastwise.records()[::-1] if record.get("would")]
    assert waived
    Reader(leastwise).assert_finds("records", waived, decision="observed")


def test_a_run_lists_all_its_agents_and_counts_all_its_records(leastwise):
    lead, first = work(leastwise)
    agents = [lead.id, first.id]
    for _ in range(70):
        agents.append(lead.spawn("worker").id)
        assert lead.delete(f"/v1/agents/{agents[-1]}").status_code == 204
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: first.call("app.look"), range(1100)))
    reader = Reader(leastwise)
    page = reader.page(f"/console/runs/{lead.run}")
    records = [record for record in leastwise.records() if record.get("run") == lead.run]
    assert counts(page) == ["1,104", "4", "1", f"{len(records):,}"]
    row = re.search(rf'id="member-{first.id}".*?</tr>', page)[0]
    assert re.findall(r">([\d,]+)<", row.partition("Allowed")[2]) == ["1,102", "3", "0"]
    more = re.search(r'href="([^"#]+)#roster">More agents', page)[1]
    assert "Table of 72 agents" in page
    assert re.findall(r'id="member-(.+?)"', page + reader.page(more)) == sorted(agents)


def test_an_agents_page_has_its_calls_and_what_marked_and_narrowed_it(tmp_path):
    with open_console(tmp_path) as office:
        team, (asker, _, _) = launder(office), ask_to_mail(office)
        reader, records = Reader(office.leastwise), office.leastwise.records()
        [diary] = (record["id"] for record in records if record.get("tool") == "office.diary")
        receipts = [record["id"] for record in records if record["kind"] == "receive"]
        page = reader.page(f"/console/agents/{team.publisher.id}")
        assert told(page, "tainted-by") == told(page, "private-by") == [diary, *receipts[1:3]]
        assert told(page, "narrowed-by") == [receipts[2]]
        assert listed(section(page, "calls")) == [team.denial]
        assert counts(page)[:3] == ["0", "1", "0"]

        clean = reader.page(f"/console/agents/{team.lead.id}")
        assert "What tainted it" not in clean and "Nothing untrusted" in clean

        child = asker.spawn("assistant", narrow=["office.save"])
        grandchild = child.spawn("assistant")
        office.read(asker, "diary", "Read only after the spawn.")
        [read] = (record["id"] for record in records if record.get("tool") == "office.page")
        page = reader.page(f"/console/agents/{grandchild.id}")
        assert told(page, "tainted-by") == [read, child.id, grandchild.id]
        assert "What made it private" not in page
        assert "office.save" in section(page, "narrowed-by")


def test_a_note_and_shared_memory_narrow_an_agent(tmp_path):
    with open_team(tmp_path) as office:
        lead = office.clean("lead")
        writer, scribe, mailer = (lead.spawn(name) for name in ("reader", "scribe", "mailer"))
        for _ in range(2):
            tell(writer, mailer, note)
        scribe.call(WRITE, key="draft/a", value="Hello.")
        mailer.call(READ, key="draft/a")
        records = office.leastwise.records()
        first, _, memory = (record["id"] for record in records if record["kind"] == "receive")
        page = Reader(office.leastwise).page(f"/console/agents/{mailer.id}")
        assert told(page, "narrowed-by") == [first, memory]


def test_an_untrusted_request_is_what_tainted_a_first_agent(serve):
    leastwise = serve(role("solo", entry="untrusted"))
    agent = leastwise.open_run("solo", request="Hello")
    page = Reader(leastwise).page(f"/console/agents/{agent.id}")
    assert told(page, "tainted-by") == [agent.run, agent.id]


@pytest.mark.parametrize("is_indexed_first", [True, False])
def test_archived_records_leave_the_totals(leastwise, is_indexed_first):
    old, _ = work(leastwise, "An old request")
    assert leastwise.host.post(f"/v1/runs/{old.run}/turns", {"request": "Later"}).is_success
    assert old.delete(f"/v1/agents/{old.id}").status_code == 204
    new, _ = work(leastwise, "A new request")
    reader = Reader(leastwise)
    if is_indexed_first:
        reader.assert_finds("runs", [new.run, old.run], q="request")
    done = leastwise.cli("audit", "archive", "--older-than", "0s", leastwise.folder / "old")
    assert done.returncode == 0, done.stderr
    newest, _ = work(leastwise, "The last request")
    reader.assert_finds_every_record()
    reader.assert_finds("runs", [newest.run, new.run], q="request")
    reader.assert_finds("records", [], run=old.run)
    left = "SELECT count(*) FROM search_entries WHERE n < (SELECT min(n) FROM records)"
    url = leastwise.env.get("LEASTWISE_STORE")
    assert int(psql(url, left)[0] if url else sql(leastwise, left)[0][0]) == 0


def test_a_store_of_the_first_release_is_searched_whole(install):
    leastwise = install((FROZEN / "leastwise.toml").read_text())
    leastwise.env.pop("LEASTWISE_STORE", None)
    (leastwise.folder / "wiki.py").write_bytes((FROZEN / "wiki.py").read_bytes())
    thaw(leastwise.state, 1500)
    reader = Reader(leastwise.start())
    reader.assert_finds_every_record()
    for mark in ("tainted", "private"):
        agent = KEPT["agents"][mark]["id"]
        own = (record for record in leastwise.records() if record.get("agent") == agent)
        cause = next(record["id"] for record in own if mark in record.get("result_marks", []))
        assert told(reader.page(f"/console/agents/{agent}"), f"{mark}-by") == [cause]


def test_a_page_says_so_while_the_index_is_behind(leastwise):
    reader, (lead, _) = Reader(leastwise), work(leastwise)
    assert total(reader.page("/console/records?decision=deny")) == "4"
    lead.call("app.pay")
    with store(leastwise) as database:
        database.execute("BEGIN IMMEDIATE")
        page = reader.get("/console/records?decision=deny").text
        assert BEHIND in page and total(page) == "4+"
        assert counts(reader.get(f"/console/runs/{lead.run}").text)[1] == "4+"
    assert total(reader.page("/console/records?decision=deny")) == "5"


def test_no_call_writes_to_the_index(leastwise):
    work(leastwise)
    assert sql(leastwise, "SELECT count(*) FROM search_entries") == [(0,)]


def test_two_replicas_catch_up_at_once_while_calls_go_on(serve, postgres, cleanup):
    one = serve(POLICY, {"LEASTWISE_STORE": new_store(postgres.url)})
    two = beside(one, cleanup)
    readers, leads = [Reader(one), Reader(two)], [work(one)[0] for _ in range(4)]
    callers = [through(replica, lead) for lead in leads for replica in (one, two)]

    def step(n):
        if n % 5 == 0:
            return readers[n % 2].page("/console/records")
        return callers[n % 8].call("app.look" if n % 3 else "app.pay")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(step, range(400)))
    for reader in readers:
        reader.assert_finds_every_record()


def test_a_record_that_commits_after_a_later_one_is_not_passed_over(serve, postgres):
    url = new_store(postgres.url)
    leastwise = serve(POLICY, {"LEASTWISE_STORE": url})
    reader, slow, quick = Reader(leastwise), work(leastwise)[0], work(leastwise)[0]
    psql(
        url,
        f"""CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(21); RETURN NULL; END';
        CREATE TRIGGER hold AFTER INSERT ON records FOR EACH ROW WHEN (new.run = '{slow.run}')
        EXECUTE FUNCTION hold()""",
    )
    waiting = "SELECT 1 FROM pg_locks WHERE objid = 21 AND NOT granted"
    with ThreadPoolExecutor() as pool:
        with open_transaction(url, "DO 'BEGIN PERFORM pg_advisory_xact_lock(21); END'"):
            held = pool.submit(slow.call, "app.pay")
            wait_for(lambda: psql(url, waiting))
            quick.call("app.pay")
            assert BEHIND in reader.get("/console/records").text
        assert held.result()["decision"] == "deny"
    reader.assert_finds_every_record()


def test_an_empty_console_gives_commands_that_connect_an_agent(tmp_path):
    with Leastwise(tmp_path / "it's here", POLICY) as leastwise:
        reader = Reader(leastwise.start())
        shown = re.findall(r'<code class="command">(.+?)</code>', reader.page("/console"))
        mcp, curl = map(html.unescape, shown)
        alias = f'leastwise() {{ {shlex.quote(leastwise.command()[0])} "$@"; }}'
        env = leastwise.env | {"no_proxy": "127.0.0.1"}
        for command in (curl, mcp):
            words = ["bash", "-c", f"{alias}; {command}"]
            subprocess.run(words, input=b"", env=env, cwd="/", check=True, capture_output=True)
        page = reader.page("/console")
        assert len(listed(page)) == 2 and "Say hello." in page and "Connect an agent" not in page
