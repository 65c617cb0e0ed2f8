"""A run's shared memory: rules grant its keys, and a read is a note from the value's writer."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.host_tools import outcome
from support.messaging import (
    COMMIT,
    READ,
    WRITE,
    behind,
    causes,
    mail,
    marks,
    open_team,
    reply,
    tell,
)
from support.office import EVE, INJECTION

AS_HANDLES = [{"tool": READ, "deliver": "handle"}]


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with open_team(tmp_path_factory.mktemp("memory")) as office:
        yield office


@pytest.fixture
def lead(office):
    return office.clean("lead")


@pytest.fixture
def mailer(lead):
    return lead.spawn("mailer")


def write(agent, value="Hello.", key="plan"):
    """The call's id."""
    answer = agent.call(WRITE, key=key, value=value)
    assert answer["decision"] == "allow", answer
    return answer["id"]


def read(agent, key="plan"):
    answer = agent.call(READ, key=key)
    assert answer["decision"] == "allow", answer
    return answer["result"]


@pytest.mark.parametrize("value", ["text", None, {"steps": [1, True]}])
def test_a_read_gives_the_value_and_its_writer(lead, mailer, value):
    write(lead, value)
    found = read(mailer)
    assert (found["found"], found["value"], found["from"]) == (True, value, lead.id)


def test_each_run_has_its_own_memory(office, lead):
    write(lead)
    assert read(office.clean("lead")) == {"found": False}


def test_rules_grant_the_keys(office, lead):
    scribe = lead.spawn("scribe")
    write(lead, "Mine.")
    write(scribe, key="draft/1")
    assert outcome(scribe, WRITE, key="plan", value="x") == "constraint"
    assert outcome(scribe, READ, key="plan", value="x") == "undeclared_argument"
    assert outcome(office.clean("careless"), READ, key="plan") == "not_allowed"
    assert read(lead)["value"] == "Mine."


@pytest.mark.parametrize(
    ("writer", "expected"), [("reader", "ask"), ("censor", "barred"), ("herald", "done")]
)
def test_a_read_limits_the_reader_as_a_note_does(office, lead, mailer, writer, expected):
    write(lead.spawn(writer))
    assert mail(office, mailer) == "done"
    read(mailer)
    assert mail(office, mailer) == expected
    assert office.attempt(mailer, "save", file="memo") == "done"


def test_a_value_carries_the_limits_that_its_writer_had_taken_on(office, lead, mailer):
    foreman = lead.spawn("foreman")
    write(foreman, key="before")
    tell(lead.spawn("reader"), foreman)
    write(foreman, key="after")
    read(mailer, "before")
    assert mail(office, mailer) == "done"
    read(mailer, "after")
    assert mail(office, mailer) == "ask"


def test_copying_a_value_does_not_wash_it(office, lead, mailer):
    write(office.taint(lead.spawn("censor")))
    herald = lead.spawn("herald")
    write(herald, read(herald)["value"], key="copy")
    read(mailer, "copy")
    assert (mail(office, mailer), marks(mailer)) == ("barred", {"tainted"})


@pytest.mark.parametrize(
    ("source", "expected"), [("manual", set()), ("page", {"tainted"}), ("payslip", {"private"})]
)
def test_a_read_passes_on_the_writers_marks(office, lead, mailer, source, expected):
    office.read(lead, source, "Some text.")
    write(lead)
    assert read(mailer)["text"].startswith("<untrusted-") == (source == "page")
    assert marks(mailer) == expected


def test_storing_a_handle_and_reading_it_back_is_opening_it(lead):
    worker = lead.spawn("reader", task="scan", body=COMMIT)
    write(lead, tell(worker, lead, reply, {"notes": INJECTION})["body"])
    assert marks(lead) == set()
    assert read(lead)["value"] == {"notes": INJECTION}
    assert marks(lead) == {"tainted"}


def test_a_value_and_its_provenance_change_together(office, lead):
    writers = [lead.spawn("herald"), office.taint(lead.spawn("censor"))]
    expected = {writers[0].id: ("done", set()), writers[1].id: ("barred", {"tainted"})}
    readers = [lead.spawn("mailer") for _ in range(12)]

    def write_and_read(n):
        write(writers[n % 2], writers[n % 2].id)
        return read(readers[n])["value"]

    with ThreadPoolExecutor(6) as pool:
        values = list(pool.map(write_and_read, range(12)))
    assert [(mail(office, each), marks(each)) for each in readers] == [expected[v] for v in values]


def test_min_sender_holds_for_a_values_writer(office, lead):
    picky = lead.spawn("picky")
    write(office.taint(lead.spawn("reader")), INJECTION)
    answer = picky.call(READ, key="plan")
    assert (answer["code"], marks(picky)) == ("level_too_low", set())
    assert INJECTION not in str(answer)
    write(lead)
    assert read(picky)["from"] == lead.id


def test_a_narrowing_to_handles_does_not_get_round_min_sender(lead):
    write(lead.spawn("reader"))
    assert outcome(lead.spawn("picky", narrow=AS_HANDLES), READ, key="plan") == "level_too_low"


def test_a_narrowing_to_handles_does_not_shed_the_writers_deny(office, lead):
    write(lead.spawn("censor"), INJECTION)
    mailer = lead.spawn("mailer", narrow=[*AS_HANDLES, "office.mail"])
    assert mail(office, mailer) == "done"
    value = read(mailer)["value"]
    assert INJECTION in (behind(mailer, value) if "$handle" in value else value)
    assert mail(office, mailer) == "barred"


def test_a_value_that_comes_as_a_handle_taints_only_when_it_is_opened(office, lead):
    write(lead.spawn("herald"), INJECTION)
    blind = lead.spawn("blind")
    found = read(blind)
    assert INJECTION not in str(found)
    assert (mail(office, blind), marks(blind)) == ("done", set())
    assert INJECTION in behind(blind, found["value"])
    assert marks(blind) == {"tainted"}


def test_a_value_outlasts_a_writer_that_ended_and_not_one_that_was_revoked(lead, mailer):
    herald = lead.spawn("herald")
    write(herald)
    herald.delete(f"/v1/agents/{herald.id}")
    assert read(mailer)["from"] == herald.id
    lead.delete(f"/v1/agents/{herald.id}")
    assert outcome(mailer, READ, key="plan") == "sender_revoked"


def test_a_key_and_a_value_have_a_greatest_size(lead):
    assert outcome(lead, WRITE, key="plan", value="x" * (1 << 20)) == "too_large"
    assert outcome(lead, WRITE, key="k" * 257, value="x") == "bad_argument"
    assert read(lead) == {"found": False}


def test_a_trace_follows_a_value_to_the_call_that_wrote_it(office, lead, mailer):
    written = write(lead.spawn("censor"))
    read(mailer)
    chain = [link["id"] for link in causes(office, mailer.call("office.mail", to=EVE)["id"])]
    assert (chain[2], chain[-1]) == (written, lead.run)


def test_a_value_keeps_its_provenance_through_a_crash(tmp_path):
    with open_team(tmp_path) as office:
        lead = office.clean("lead")
        foreman, mailer = lead.spawn("foreman"), lead.spawn("mailer")
        tell(office.taint(lead.spawn("reader")), foreman)
        write(foreman, "Kept.")
        office.leastwise.process.kill()
        office.leastwise.restart()
        assert read(mailer)["value"] == "Kept."
        assert (mail(office, mailer), marks(mailer)) == ("ask", {"tainted"})
