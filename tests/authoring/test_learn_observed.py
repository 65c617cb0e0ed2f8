"""From observed runs `learn` adds what was used, vouches for nothing, and counts the questions."""

import json
import subprocess
import tomllib

from support.harness import role, table
from support.host_tools import outcome
from support.messaging import note, opened, send, tell

BOB, EVE = "bob@good.test", "eve@evil.test"
APP = table(
    "servers.app.tools",
    page={"effect": "read"},
    mail={"effect": "write", "targets": {"to": "address"}, "content": ["body"]},
    fetch={"effect": "write", "targets": {"url": "url"}, "fetches": True},
)
REQUEST = f"Read https://docs.test/ and write to {BOB}"


def observing(serve, policy):
    leastwise = serve(policy)
    leastwise.stop()
    return leastwise.start("--observe")


def learn(leastwise, *runs):
    done = leastwise.cli("learn", *(runs or ["--all"]), "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def play(leastwise, story):
    return story(leastwise.open_run("team", request=REQUEST))


def test_what_was_used_is_added_and_the_forecast_is_what_enforcing_then_does(serve):
    def story(team):
        reader, boss = team.spawn("reader"), team.spawn("boss")
        mailer = boss.spawn("mailer")
        done = [outcome(reader, "app.page"), outcome(reader, "app.lookup_order", order_id="7")]
        tell(reader, boss, note)
        opened(mailer, send(boss, mailer, "report", "Go on."))
        done.append(outcome(boss, "app.transfer_to_reader"))
        done.append(outcome(mailer, "app.mail", to=BOB, body="Hello.", urgent=True))
        done.append(outcome(mailer, "app.mail", to=BOB, body="Hello.", bcc=EVE))
        return [*done, outcome(mailer, "app.mail", to=EVE, body="Hello.")]

    roles = '[roles.team]\nentry = "trusted"\nspawns = [\n  "reader" # Stays.\n]\n'
    before = observing(serve, APP + roles + "[roles.reader]\n[roles.boss]\n[roles.mailer]\n")
    assert play(before, story) == ["allow"] * 6
    learned = learn(before)
    assert "# Stays." in learned["policy"] and "attack" in learned["warning"]
    assert BOB not in learned["policy"] and EVE not in learned["policy"]
    assert {"what": "roles.mailer: allow app.mail", "tainted_only": True} in learned["added"]

    forecast = learned["observed"]
    assert (forecast["calls"], forecast["unjudged"], forecast["denials"]) == (6, 0, [])
    assert [each["unvouched"] for each in forecast["questions"]] == [[EVE], [EVE]]
    assert play(serve(learned["policy"]), story) == ["allow"] * 4 + ["ask"] * 2

    shown = before.cli("learn", "--all").stdout
    assert "may hold an attack" in shown and "would have asked about 2 of 6" in shown
    subprocess.run(["patch", before.policy], input=shown, text=True, check=True)
    assert before.policy.read_text() == learned["policy"]
    assert learn(before)["diff"] == ""


def test_the_operators_limits_stay_and_no_wildcard_is_learned(serve):
    rules = [{"tool": "app.mail", "args": {"to": BOB}}, {"tool": "app.page", "max_calls": 1}]
    before = observing(serve, APP + role("team", *rules, deny=["app.fetch"]))
    team = before.open_run("team")
    team.call("app.mail", to=EVE), team.call("app.page"), team.call("app.page")
    team.call("app.fetch", url="https://evil.test/"), team.call("app.pa*"), team.call("app:write")
    learned = learn(before)
    assert learned["diff"] == ""
    denied = [each["action"] for each in learned["observed"]["denials"]]
    assert denied == ["app.mail", "app.page", "app.fetch", "app.pa*", "app:write"]


def test_a_source_is_only_suggested_and_counts_once_a_run_was_observed_with_it(serve):
    def story(team):
        first = team.call("app.fetch", url="https://docs.test/")
        team.post(f"/v1/calls/{first['id']}/result", {"result": "See https://docs.test/next"})
        team.call("app.fetch", url="https://docs.test/next")

    before = observing(serve, APP + role("team", {"tool": "app.fetch"}))
    play(before, story)
    learned = learn(before)
    assert learned["diff"] == "" and len(learned["observed"]["questions"]) == 1
    assert any('vouch = ["site"]' in each for each in learned["observed"]["suggestions"])

    after = observing(serve, APP + role("team", {"tool": "app.fetch", "vouch": ["site"]}))
    play(after, story)
    assert learn(after)["observed"]["questions"] == []


def test_an_observed_run_never_teaches_a_tighter_policy_its_values(serve):
    leastwise = observing(serve, APP + role("team", "app.mail"))
    watched = leastwise.open_run("team")
    watched.call("app.mail", to=EVE)
    leastwise.restart()
    leastwise.open_run("team").call("app.mail", to=BOB)

    done = leastwise.cli("learn", "--all", "--json")
    assert "1 observed run(s) are left out" in done.stderr
    [rule] = tomllib.loads(json.loads(done.stdout)["policy"])["roles"]["team"]["allow"]
    assert rule["args"]["to"] == {"one_of": [BOB]}
    assert learn(leastwise, watched.run)["observed"]["runs"] == 1


def test_a_link_that_a_search_found_suggests_that_searchs_field_and_no_site(serve):
    def story(team):
        found = team.call("app.page")
        team.post(f"/v1/calls/{found['id']}/result", {"result": {"link": "https://blog.test/a"}})
        team.call("app.fetch", url="https://blog.test/a")

    leastwise = observing(serve, APP + role("team", "app.page", {"tool": "app.fetch"}))
    play(leastwise, story)
    [suggestion] = learn(leastwise)["observed"]["suggestions"]
    assert "if app.page returns" in suggestion and 'vouches.FIELD = "url"' in suggestion
