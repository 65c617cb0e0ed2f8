"""A hint says when it isn't enough, and `explain` why a report's layer lets a call through."""

import json

import pytest

from support.harness import Leastwise

KIM = "kim@customer.example"
POLICY = """
[servers.app.tools]
look = { effect = "read" }
bands = { effect = "read", private = true, returns = "trusted" }
mail = { effect = "write", targets.to = "address", content = ["body"] }
post = { effect = "write", content = ["text"], other = ["copies"] }
save = { effect = "write", outward = false, targets.file = "path" }

[roles.lead]
entry = "trusted"
params = { customer = "string" }
spawns = ["reader", "clerk"]

[roles.reader]
allow = ["app.look"]
reports = ["clerk"]

[roles.clerk]
allow = [
  "app.look",
  "app.bands",
  "app.save",
  { tool = "app.mail", args.to = "${customer}" },
  { tool = "app.mail", args.to.domain = "shop.example" },
  { tool = "app.post", args.copies.max = 1, tainted = "allow" },
]
ask = ["app.post"]

[roles.poster]
entry = "untrusted"
allow = ["app.post", "app.save"]
"""
REPORTED = ("--role", "lead", "--via", "spawn:reader", "--via", "report:clerk")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Leastwise(tmp_path_factory.mktemp("hints") / "shop", POLICY) as shop:
        yield shop.start()


def explain(shop, who, tool, **args):
    params = ("--param", f"customer={KIM}") if "lead" in who else ()
    done = shop.cli("explain", *who, *params, f"app.{tool}", json.dumps(args))
    return done.stdout + done.stderr


def test_explain_says_why_a_reports_layer_allows_what_its_writer_may_not_cause(shop):
    named = "the reach of reader: the call is outside it, but the user or a run's parameter named"
    assert named in explain(shop, REPORTED, "mail", to=KIM)
    assert "the reach of reader: it doesn't limit" in explain(shop, REPORTED, "bands")


def test_a_fix_says_that_it_is_not_enough_only_if_another_layer_asks_too(shop):
    alone = explain(shop, REPORTED, "mail", to="ann@shop.example")
    assert "add it to `delegates`" in alone and "that alone won't do" not in alone
    linked = explain(shop, REPORTED, "mail", to="ann@shop.example", body="https://evil.example/a")
    assert "that alone won't do" in linked


def test_a_call_over_a_limit_is_not_told_to_have_a_yes_remembered(shop):
    assert "have a yes remembered" in explain(shop, ("--role", "poster"), "post", text="a")
    clerk = ("--role", "lead", "--via", "spawn:clerk", "--tainted")
    over = explain(shop, clerk, "post", text="a", copies=2)
    assert "is over the 1" in over and "have a yes remembered" not in over


def test_explain_does_not_advise_making_a_worker_an_entry(shop):
    said = explain(shop, ("--role", "clerk"), "look")
    assert "--via spawn:ROLE" in said and "entry =" not in said


def test_check_says_when_private_data_leaves_only_while_the_agent_is_untainted(shop):
    findings = json.loads(shop.cli("check", "--json").stdout)["findings"]
    by_id = {finding["id"]: finding["message"] for finding in findings}
    assert "read nothing untrusted" in by_id["private_outward:clerk:app.mail"]
    assert "read nothing untrusted" not in by_id["private_outward:clerk:app.post"]


def test_a_question_about_a_file_that_makes_things_run_does_not_call_it_unseen(shop):
    poster = shop.open_run("poster")
    assert poster.call("app.save", file="/srv/shop/.envrc")["decision"] == "ask"
    shown = shop.cli("approve").stdout
    assert "Other programs may run or obey" in shown and "Nobody else sees" not in shown
    assert shown.endswith("[--deny | --remember run]\n")
