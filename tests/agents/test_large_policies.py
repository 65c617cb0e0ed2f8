"""A token names a large layer by its digest, and binds as if it spelt the layer out."""

import json

import pytest

from support import wire
from support.harness import Leastwise
from support.host_tools import outcome, problem, try_call
from support.large_policy import large_policy
from support.messaging import note, try_open
from support.processes import sql
from support.wire import digest, peek

POLICY = large_policy(300)


@pytest.fixture(scope="module")
def leastwise(tmp_path_factory):
    with Leastwise(tmp_path_factory.mktemp("large") / "leastwise", POLICY) as leastwise:
        yield leastwise.start()


def size(agent):
    return sum(map(len, agent.info["token"]))


def verdicts(agent, tool=7):
    return [outcome(agent, f"app.tool{tool}", name=name) for name in (f"n{tool}-ada", "other")]


def test_a_token_stays_small_and_any_library_can_check_it_and_its_layers(leastwise):
    worker = leastwise.open_run("lead").spawn("worker")
    assert size(worker) < 2500
    assert verdicts(worker) == ["allow", "constraint"]
    jwks = leastwise.http.get(f"{leastwise.url}/.well-known/jwks.json").json()
    link = wire.verify_chain(worker.info["token"], jwks)[-1]
    name = link["layers"]["own"]
    for caller in (leastwise.host, worker):
        text = caller.get(f"/v1/layers/{name}").text
        assert (link["v"], digest(text), len(json.loads(text)["rules"])) == (2, name, 300)
    assert problem(leastwise.approver.get(f"/v1/layers/{name}")) == (403, "forbidden")
    assert problem(worker.get(f"/v1/layers/{digest('')}")) == (404, "not_found")
    token = json.dumps(worker.info["token"])
    assert leastwise.cli("token", "verify", input=token).returncode == 0
    assert f"/v1/layers/{name}" in leastwise.cli("token", "inspect", input=token).stdout


def test_further_runs_and_spawns_store_no_further_layer(leastwise):
    def stored():
        leastwise.open_run("lead").spawn("worker", narrow=["app.tool1"])
        return sql(leastwise, "SELECT digest FROM layers ORDER BY 1")

    assert stored() == stored() != []


def test_named_layers_bind_after_a_restart_under_a_wider_policy(serve):
    leastwise = serve(large_policy(40))
    lead = leastwise.open_run("lead")
    sender, receiver = lead.spawn("worker", narrow=["app.tool1"]), lead.spawn("worker")
    assert try_open(receiver, note(sender, receiver)).is_success
    child = receiver.spawn("worker")
    assert str in {type(it["layer"]) for it in peek(child.info["token"][-1])["layers"]["added"]}
    leastwise.write_policy(large_policy(40).replace("[a-z]{1,20}", ".*").replace("n1-", ""))
    leastwise.restart()
    assert verdicts(child, 1) == ["allow", "constraint"]
    assert verdicts(child, 2) == ["ask", "constraint"]
    assert verdicts(leastwise.open_run("worker"), 1) == ["allow", "allow"]


@pytest.mark.parametrize(
    "edit", ["UPDATE layers SET body = replace(body, 'n7-', '.*|')", "DELETE FROM layers"]
)
def test_an_edit_of_a_stored_layer_cannot_raise_an_agent(serve, edit):
    leastwise = serve(large_policy(40))
    worker = leastwise.open_run("worker")
    # So that only the store has the layers that it was signed with.
    leastwise.write_policy(large_policy(40).replace("n7-", ".*|"))
    leastwise.restart()
    assert verdicts(worker) == ["allow", "constraint"]
    leastwise.stop()
    sql(leastwise, edit)
    leastwise.start()
    assert problem(try_call(worker, "app.tool7", name="other")) == (401, "bad_token")


def test_explain_follows_named_layers(leastwise):
    hops = ["--via", "spawn:worker", "--via", "note:worker", "--via", "spawn:worker"]
    words = ["explain", "--role", "lead", *hops, "--json", "app.tool7"]
    for name, decision in [("n7-ada", "allow"), ("other", "deny")]:
        done = leastwise.cli(*words, json.dumps({"name": name}))
        assert json.loads(done.stdout)["decision"] == decision, done.stderr


def test_listing_a_run_reads_no_token_again_once_its_workers_have_ended(leastwise):
    lead = leastwise.open_run("lead")
    workers = [lead.spawn("worker") for _ in range(5)]
    alive = leastwise.host.get(f"/v1/runs/{lead.run}").json()["agents"]
    for worker in workers:
        worker.delete(f"/v1/agents/{worker.id}")
        sql(leastwise, "DELETE FROM links WHERE agent = ?", worker.id)
    ended = leastwise.host.get(f"/v1/runs/{lead.run}").json()["agents"]
    assert ended == [alive[0], *(it | {"status": "ended"} for it in alive[1:])]
    assert lead.get(f"/v1/agents/{workers[0].id}").json() == ended[1]
