"""On PostgreSQL a record can be committed after later ones. Whoever follows the log misses none."""

import contextlib
import itertools
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

from support.harness import role, wait_for
from support.host_tools import APP, outcome, try_call
from support.postgres import new_store, psql
from support.processes import beside

# A slow record has its position while others pass it. A lost one leaves a gap for good.
TRIGGER = """CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF NEW.body LIKE '%"slow"%' THEN PERFORM pg_sleep(0.2); END IF;
        IF NEW.body LIKE '%"lost"%' THEN RAISE 'refused'; END IF;
        RETURN NULL;
    END $$;
    CREATE TRIGGER dawdle AFTER INSERT ON records FOR EACH ROW EXECUTE FUNCTION dawdle()"""


def ids(text):
    return [json.loads(line)["id"] for line in text.split("\n")[:-1]]


@contextlib.contextmanager
def writing(replicas):
    done, counts = threading.Event(), {"slow": 0, "quick": 0}

    def write(replica, value):
        agent = replica.open_run("lead", user="ada")
        while not done.wait(0.01):
            assert outcome(agent, "app.look", value=value) == "allow"
            counts[value] += 1

    with ThreadPoolExecutor(4) as pool:
        plan = itertools.product(replicas, counts)
        writers = [pool.submit(write, *each) for each in plan]
        try:
            yield counts
        finally:
            done.set()
        for writer in writers:
            writer.result()


def test_export_after_log_follow_and_a_users_pages_miss_no_record(install, postgres, cleanup):
    url = new_store(postgres.url)
    leastwise = install(APP + role("lead", "app.look"), {"LEASTWISE_STORE": url})
    replicas = [beside(leastwise, cleanup) for _ in range(3)]
    first, followed = replicas[0].open_run("lead", user="ada"), leastwise.folder / "followed"
    psql(url, TRIGGER)
    with followed.open("w") as output:
        command = leastwise.command("log", "--json", "--follow")
        follower = subprocess.Popen(command, env=leastwise.env, stdout=output)
    cleanup.enter_context(follower)
    cleanup.callback(follower.kill)
    wait_for(followed.read_text)
    exported, paged = [], []

    def export():
        done = leastwise.cli("export", *(["--after", exported[-1]] if exported else []))
        assert done.returncode == 0, done.stderr
        exported.extend(ids(done.stdout))

    def page():
        after = {"after": paged[-1]} if paged else {}
        answer = replicas[1].host.get("/v1/records", params={"user": "ada", "limit": 500, **after})
        paged.extend(new := [record["id"] for record in answer.json()["records"]])
        return new

    with writing(replicas[1:]) as counts:
        wait_for(lambda: counts["slow"] >= 2)
        for _ in range(5):
            export()
            page()
            assert try_call(first, value="lost").json()["code"] == "store_unavailable"
        wait_for(lambda: counts["slow"] >= 10)
        # A reader gets on while others write, and past a gap.
        last = first.call("app.look", value="last")["id"]
        wait_for(lambda: last in ids(followed.read_text()))
    export()
    wait_for(lambda: not page())

    stored = [line.split("|") for line in psql(url, "SELECT id, run FROM records ORDER BY n")]
    assert exported == [id for id, _ in stored]
    assert paged == [id for id, run in stored if run]
    wait_for(lambda: stored[-1][0] in followed.read_text())
    assert ids(followed.read_text()) == exported


def test_archiving_while_replicas_write_finds_no_tampering(install, postgres, cleanup):
    url = new_store(postgres.url)
    leastwise = install(APP + role("lead", "app.look"), {"LEASTWISE_STORE": url})
    replicas = [beside(leastwise, cleanup) for _ in range(2)]
    psql(url, TRIGGER)
    with writing(replicas) as counts:
        wait_for(lambda: counts["slow"] >= 1)
        for name in "abc":
            done = leastwise.cli("audit", "archive", "--older-than", "1h", leastwise.folder / name)
            assert done.returncode == 0, done.stderr
