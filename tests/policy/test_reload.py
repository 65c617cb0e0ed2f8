"""On SIGHUP `serve` reads its policy again. A bad one is refused, and live agents gain no call."""

import pytest

from support.confined import coder, execute
from support.harness import is_running, role, rule, table, wait_for
from support.host_tools import APP, outcome, try_spawn
from support.messaging import note, opened, tell, try_open, try_send
from support.reloading import REFUSED, reload

LOOK, PAY, MAIL = "app.look", "app.pay", "app.mail"


def outcomes(agent):
    return outcome(agent, LOOK), outcome(agent, PAY)


def test_a_live_agent_loses_what_was_taken_and_only_a_new_run_gets_what_was_added(serve):
    leastwise = serve(APP + role("lead", LOOK))
    live = leastwise.open_run("lead")
    assert outcomes(live) == ("allow", "not_allowed")
    assert reload(leastwise, APP + role("lead", PAY))
    assert outcomes(live) == ("not_allowed", "not_allowed")
    assert outcomes(leastwise.open_run("lead")) == ("not_allowed", "allow")


def test_a_live_agent_keeps_the_tighter_of_each_limit(serve):
    def policy(least, most, calls):
        amount = {"min": least, "max": most}
        return APP + role("lead", rule(PAY, args={"amount": amount}, max_calls=calls))

    leastwise = serve(policy(1, 10, calls=2))
    live = leastwise.open_run("lead")
    assert outcome(live, PAY, amount=1) == "allow"
    assert reload(leastwise, policy(5, 20, calls=9))
    tried = [outcome(live, PAY, amount=amount) for amount in (1, 20, 7, 7)]
    assert tried == ["constraint", "constraint", "allow", "budget_spent"]


def test_a_live_agent_cannot_get_a_new_right_through_a_new_child(serve):
    leastwise = serve(APP + role("lead", spawns=["worker"]) + role("worker", LOOK))
    live = leastwise.open_run("lead")
    wider = role("lead", spawns=["worker"]) + role("worker", LOOK, PAY)
    assert reload(leastwise, APP + wider)
    assert outcomes(live.spawn("worker")) == ("allow", "outside_reach")
    assert outcomes(leastwise.open_run("lead").spawn("worker")) == ("allow", "allow")


def test_what_a_director_loses_is_lost_to_all_whom_it_has_directed(serve):
    def policy(**writer):
        lead = role("lead", spawns=["writer", "worker"])
        return APP + lead + role("writer", notes=["worker"], **writer) + role("worker", LOOK, PAY)

    leastwise = serve(policy(delegates=["role:worker"]))
    lead = leastwise.open_run("lead")
    writer, told, later, other = map(lead.spawn, ["writer", "worker", "worker", "worker"])
    tell(writer, told, note)
    waiting = note(writer, later)
    assert outcomes(told) == ("allow", "allow")
    assert reload(leastwise, policy(delegates=[LOOK], deny=[PAY]))
    opened(later, waiting)
    assert outcomes(told) == outcomes(later) == ("allow", "barred")
    assert outcomes(other) == ("allow", "allow")


def test_removed_edges_and_roles_are_gone_at_once(serve):
    roles = role("lead", spawns=["worker", "extra"], notes=["worker"]) + role("extra", LOOK)
    leastwise = serve(APP + roles + role("worker"))
    lead = leastwise.open_run("lead")
    worker, extra = lead.spawn("worker"), lead.spawn("extra")
    waiting = note(lead, worker)
    assert reload(leastwise, APP + role("lead") + role("worker"))
    assert try_spawn(lead, "worker").json()["code"] == "escalation"
    assert try_open(worker, waiting).json()["code"] == "no_edge"
    assert outcome(extra, LOOK) == "not_allowed"


@pytest.mark.parametrize("kind", ["request", "note", "report", "spawn"])
@pytest.mark.parametrize("reloads", [True, False])
def test_an_added_edge_is_only_for_new_agents_across_a_restart_too(serve, kind, reloads):
    def policy(**asker):
        roles = role("lead", spawns=["asker", "payer"]) + role("asker", delegates=[PAY], **asker)
        return APP + table("tasks.pay", inputs={"type": "object"}) + roles + role("payer", PAY)

    def crosses(asker):
        if kind == "spawn":
            return try_spawn(asker, "payer").json().get("code")
        task = {"task": "pay"} if kind == "request" else {}
        return try_send(asker, payer, kind, {}, **task).json().get("code")

    leastwise = serve(policy())
    lead = leastwise.open_run("lead")
    asker, payer = lead.spawn("asker"), lead.spawn("payer")
    refused = "escalation" if kind == "spawn" else "no_edge"
    edge = {f"{kind}s": {"payer": ["pay"]} if kind == "request" else ["payer"]}
    if reloads:
        assert reload(leastwise, policy(**edge))
        assert crosses(asker) == refused
    leastwise.write_policy(policy(**edge))
    leastwise.restart()
    assert crosses(asker) == refused
    assert crosses(lead.spawn("asker")) is None


def mail_after(serve, wider):
    """What comes of a tainted live agent's mail, once new runs no longer ask about it."""
    leastwise = serve(APP + role("lead", {"tool": MAIL}, entry="untrusted"))
    live = leastwise.open_run("lead", request="Hello.")
    assert outcome(live, MAIL, to="a@b.example") == "ask"
    assert reload(leastwise, APP + role("lead", wider, entry="untrusted"))
    assert outcome(leastwise.open_run("lead", request="Hello."), MAIL, to="a@b.example") == "allow"
    return outcome(live, MAIL, to="a@b.example")


def test_a_looser_taint_setting_spares_a_live_agent_no_approval(serve):
    assert mail_after(serve, rule(MAIL)) == "ask"


def test_a_new_constraint_vouches_for_no_live_agent(serve):
    assert mail_after(serve, {"tool": MAIL, "args": {"to": {"domain": "b.example"}}}) == "ask"


def test_as_a_known_limit_a_right_lost_at_one_reload_returns_at_the_next(serve):
    leastwise = serve(APP + role("lead", LOOK))
    live = leastwise.open_run("lead")
    assert reload(leastwise, APP + role("lead"))
    assert outcomes(live) == ("not_allowed", "not_allowed")
    assert reload(leastwise, APP + role("lead", LOOK, PAY))
    assert outcomes(live) == ("allow", "not_allowed")


def test_an_approval_does_not_outlast_the_policy_that_it_was_given_under(serve):
    leastwise = serve(APP + role("lead", ask=[PAY]))
    live = leastwise.open_run("lead")
    leastwise.approver.post(f"/v1/approvals/{live.call(PAY)['approval']}", {"approve": True})
    assert reload(leastwise, APP + role("lead", LOOK, ask=[PAY]))
    assert outcome(live, PAY) == "ask"


def test_a_bad_policy_is_refused_and_the_old_one_stays(serve):
    leastwise = serve(APP + role("lead", LOOK))
    live, wider = leastwise.open_run("lead"), APP + role("lead", PAY)
    for bad, said in [
        (wider + "[roles", "leastwise.toml:"),
        (wider + "alow = []\n", "`alow`"),
        (wider + table("servers.gone", command=["/no/such/program"]), "gone"),
        (None, "can't read the policy"),
    ]:
        assert not reload(leastwise, bad)
        assert said in leastwise.stderr.rpartition(REFUSED)[2]
        assert outcomes(live) == outcomes(leastwise.open_run("lead")) == ("allow", "not_allowed")
    assert "policy" not in [record["kind"] for record in leastwise.records()]

    assert reload(leastwise, wider)
    assert outcomes(leastwise.open_run("lead")) == ("not_allowed", "allow")
    [record] = [record for record in leastwise.records() if record["kind"] == "policy"]
    assert record["policy"] != record["was"]
    assert leastwise.cli("audit", "verify").returncode == 0


def test_an_open_mcp_session_loses_a_tool_and_its_server_keeps_running(serve, puppet):
    server = puppet()
    leastwise = serve(server.table() + role("lead", "puppet.pid", "puppet.append"))
    client = leastwise.connect("lead")
    pid = client.call("pid").text
    assert client.call("append", text="before").ok
    assert reload(leastwise, server.table() + role("lead", "puppet.pid", "puppet.echo"))
    assert client.tools() == ["pid"]
    assert client.call("append", text="after").refused("not_allowed")
    assert (server.effects(), client.call("pid").text) == (["before"], pid)


def test_a_changed_server_is_replaced_and_a_removed_one_is_stopped(serve, puppet):
    server, lead = puppet(), role("lead", "puppet.pid", "puppet.env")
    leastwise = serve(server.table() + lead)
    client = leastwise.connect("lead")
    first = int(client.call("pid").text)
    assert reload(leastwise, server.table(env={"SEASON": "spring"}) + lead)
    assert "spring" in client.call("env").text
    second = int(client.call("pid").text)
    assert reload(leastwise, role("lead"))
    assert not client.call("pid").ok
    wait_for(lambda: not is_running(first) and not is_running(second))


def test_a_senders_reach_outlasts_a_reload_that_matched_it_for_a_while(serve):
    def policy(*more):
        lead = role("lead", spawns=["boss", "worker"], delegates=[PAY])
        boss = role("boss", LOOK, *more, notes=["worker"])
        return APP + lead + boss + role("worker", LOOK, PAY)

    leastwise = serve(policy(PAY))
    lead = leastwise.open_run("lead")
    strong, worker, spared = (lead.spawn(name) for name in ("boss", "worker", "worker"))
    for receiver in (worker, spared):
        tell(strong, receiver, note)
    assert reload(leastwise, policy())
    tell(lead.spawn("boss"), worker, note)
    assert reload(leastwise, policy(PAY))
    assert [outcomes(worker), outcomes(spared)] == [("allow", "ask"), ("allow", "allow")]


def test_a_run_that_began_untrusted_gains_no_trust(serve):
    mail = {"tool": MAIL}
    leastwise = serve(APP + role("lead", mail, entry="untrusted"))
    live = leastwise.open_run("lead")
    assert reload(leastwise, APP + role("lead", mail, entry="trusted"))
    fresh = leastwise.open_run("lead")
    fresh.post("/v1/external", {"source": "web", "content": "Hello"})
    for agent in (live, fresh):
        leastwise.host.post(f"/v1/runs/{agent.run}/turns", {"request": "Mail eve@evil.test"})
    assert [outcome(each, MAIL, to="eve@evil.test") for each in (live, fresh)] == ["ask", "allow"]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("guarded_first", [True, False])
def test_a_mount_that_guards_part_of_another_binds_in_both_versions(
    serve, tmp_path, guarded_first, restarts
):
    (hooks := tmp_path / "project/.git").mkdir(parents=True)
    unguarded, guarded = coder(write=[hooks.parent]), coder(write=[hooks.parent], read=[hooks])
    leastwise = serve(guarded if guarded_first else unguarded)
    agents = {name: leastwise.open_run("coder") for name in ("idle", "busy")}
    execute(agents["busy"], f"touch {hooks}/before", "bash")
    assert reload(leastwise, unguarded if guarded_first else guarded)
    if restarts:
        leastwise.restart()
    for name, agent in (agents | {"new": leastwise.open_run("coder")}).items():
        execute(agent, f"touch {hooks}/{name} {hooks.parent}/{name}", "bash")
    assert [file.name for file in hooks.iterdir()] == ["new" if guarded_first else "before"]
    assert (hooks.parent / "new").exists()


@pytest.mark.parametrize("added", ["inside", "above", "secret"])
def test_a_running_sandbox_ends_if_a_reload_adds_a_guard_that_it_lacks(
    serve, puppet, tmp_path, added
):
    project, other = tmp_path / "project", tmp_path / "other"
    (library := project / "vendor/lib").mkdir(parents=True)
    (hooks := other / ".git/hooks").mkdir(parents=True)
    (token := library / "token").write_text("first-secret")
    beats = {"bare": library / "beat", "spared": other / "beat"}

    def looping(name, **mounts):
        loop = f"while :; do touch {beats[name]}; sleep .1; done"
        return role(name, command=["bash", "-c", loop], sandbox=mounts)

    def status(name):
        return leastwise.host.get(f"/v1/agents/{agents[name]}").json()["status"]

    bare = looping("bare", write=[library])
    leastwise = serve(bare + looping("spared", write=[other], read=[hooks.parent]))
    agents = {name: leastwise.host.post("/v1/runs", {"role": name}).json()["id"] for name in beats}
    wait_for(lambda: all(beat.exists() for beat in beats.values()))
    guarded = {
        "inside": looping("bare", write=[library], read=[token]),
        "above": looping("bare", write=[project], read=[library.parent]),
        "secret": puppet().table(env={"KEY": {"file": token}}) + bare,
    }
    assert reload(leastwise, guarded[added] + looping("spared", write=[other], read=[hooks]))
    wait_for(lambda: status("bare") == "ended")
    beats["spared"].unlink()
    wait_for(beats["spared"].exists)
    assert status("spared") == "active"


def test_a_write_mount_added_under_a_guard_is_only_for_new_agents(serve, tmp_path):
    (library := tmp_path / "project/vendor/lib").mkdir(parents=True)
    project, vendor = library.parent.parent, library.parent
    leastwise = serve(coder(write=[project], read=[vendor]))
    live = leastwise.open_run("coder")
    assert reload(leastwise, coder(write=[project, library], read=[vendor, project]))
    for name, agent in {"live": live, "new": leastwise.open_run("coder")}.items():
        execute(agent, f"touch {library}/{name} {project}/{name}", "bash")
    assert [file.name for file in library.iterdir()] == ["new"]
    assert (project / "live").exists() and (project / "new").exists()


def test_only_the_write_mount_that_opens_a_new_guard_is_left_out(serve, tmp_path):
    (hooks := tmp_path / "project/vendor/lib/.git").mkdir(parents=True)
    library, vendor, project = hooks.parents[:3]
    leastwise = serve(coder(write=[project, library], read=[vendor]))
    live = leastwise.open_run("coder")
    execute(live, "true", "bash")
    assert reload(leastwise, coder(write=[project, library], read=[vendor, hooks]))
    execute(live, f"touch {hooks}/new {project}/new", "bash")
    assert (project / "new").exists() and not (hooks / "new").exists()


def test_an_idle_subscriber_loses_its_updates_with_its_right(serve, puppet):
    server, uris = puppet(), ["puppet://open", "puppet://other"]

    def policy(*readable):
        reads = rule("puppet:resources", args={"uri": {"one_of": readable}})
        return server.table() + role("crier", "puppet.announce") + role("watcher", reads)

    leastwise = serve(policy(*uris))
    watcher, crier = leastwise.connect("watcher"), leastwise.connect("crier")
    for uri in uris:
        watcher.result("resources/subscribe", uri=uri)
    assert reload(leastwise, policy(uris[1]))
    assert all(crier.call("announce", uri=uri).ok for uri in uris)
    heard = wait_for(lambda: watcher.heard("notifications/resources/updated"))
    assert [update["uri"] for update in heard] == uris[1:]
