"""A question or a refusal says which limit a call is over, and where its values came from."""

import pytest

from support.harness import Leastwise

KIM, EVE = "kim@customer.example", "eve@evil.example"
MAIL_RULE = '  { tool = "app.mail", args.copies.max = 1 },'
POLICY = """
[servers.app.tools]
ticket = { effect = "read" }
refund = { effect = "critical", targets.to = "address", other = ["amount"], returns = "trusted" }
mail = { effect = "write", targets.to = "address", other = ["copies"], returns = "trusted" }
pay = { effect = "write", other = ["items"] }
post = { effect = "write", content = ["text"] }
vault = { effect = "read", private = true }

[roles.desk]
entry = "trusted"
params = { customer = "string" }
spawns = ["billing", "counted", "daily", "tiers", "broad", "mailer", "payer", "poster"]

[roles.billing]
ask = [{ tool = "app.refund", args.to = "${customer}", args.amount = { min = 1, max = 9000 } }]
[[roles.billing.allow]]
tool = "app.ticket"
[[roles.billing.allow]]
tool = "app.refund"
args.to = "${customer}"
args.amount = { min = 1, max = 100, max_total = 150 }
tainted = "vouched"

[roles.counted]
allow = [{ tool = "app.mail", max_calls = 2 }]
ask = ["app.mail"]

[roles.daily]
allow = [{ tool = "app.refund", args.amount.max_total = 30, per_user = "24h" }]
ask = ["app.refund"]

[roles.tiers]
allow = [
  { tool = "app.refund", args.amount.max = 10 },
  { tool = "app.refund", args.amount.max = 20 },
  { tool = "app.refund", args.to = "boss@shop.example", args.amount.max = 500 },
]
ask = ["app.refund"]

[roles.payer]
allow = [{ tool = "app.pay", args."items[]".max = 100 }]
ask = ["app.pay"]

[roles.poster]
allow = ["app.ticket", "app.vault", "app.post"]
ask = ["app.refund"]

[roles.broad]
allow = ["app.*", { tool = "app.refund", args.amount.max_total = 30 }]

[roles.mailer]
allow = [
  "app.ticket",
  { tool = "app.mail", args.copies.max = 1 },
  { tool = "app.mail", args.copies.max = 5 },
]
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Leastwise(tmp_path_factory.mktemp("plain") / "shop", POLICY) as shop:
        shop.start()
        yield shop


def agent(shop, role, tainted=False, user="kim"):
    desk = shop.open_run("desk", request="Handle it", params={"customer": KIM}, user=user)
    child = desk.spawn(role)
    if tainted:
        allowed(child, "ticket")
    return child


def allowed(agent, tool, **args):
    answer = agent.call(f"app.{tool}", **args)
    assert answer["decision"] == "allow", answer


def question(agent, tool, **args):
    answer = agent.call(f"app.{tool}", **args)
    assert answer["decision"] == "ask", answer
    waiting = agent.leastwise.approver.get("/v1/approvals").json()["approvals"]
    return next(it for it in waiting if it["id"] == answer["approval"])


def refusal(agent, tool, **args):
    answer = agent.call(f"app.{tool}", **args)
    assert (answer["decision"], answer["code"]) == ("deny", "constraint"), answer
    return answer["reason"]


@pytest.mark.parametrize("tainted", [False, True])
def test_a_question_names_the_amount_and_the_limit_that_it_is_over(shop, tainted):
    billing = agent(shop, "billing", tainted)
    allowed(billing, "refund", to=KIM, amount=100)
    asked = question(billing, "refund", to=KIM, amount=250)
    assert "`app.refund` (`amount` = 250)" in asked["summary"]
    over = "`amount` (250) is over the 100 that the role billing allows without asking"
    assert asked["why"].startswith(over)
    assert ("has read untrusted text" in asked["why"]) == tainted
    assert "no rule" not in asked["why"]
    assert "100" in asked["reason"] and "250" not in asked["reason"]


def test_a_question_names_the_total_that_the_call_would_pass(shop):
    billing = agent(shop, "billing")
    allowed(billing, "refund", to=KIM, amount=100)
    assert question(billing, "refund", to=KIM, amount=60)["why"] == (
        "`amount` (60) would take the total over the 150 that the role billing allows without "
        "asking in one run. Used so far: 100"
    )
    allowed(billing, "refund", to=KIM, amount=50)


def test_a_question_names_a_spent_count_of_calls(shop):
    counted = agent(shop, "counted")
    for _ in range(2):
        allowed(counted, "mail", to=KIM)
    assert "is over the 2 calls that the role counted" in question(counted, "mail", to=KIM)["why"]


def test_a_question_names_a_budget_that_the_user_spent_in_another_run(shop):
    allowed(agent(shop, "daily"), "refund", to=KIM, amount=25)
    asked = question(agent(shop, "daily"), "refund", to=KIM, amount=10)
    assert "over the 30" in asked["why"]
    assert "for each user in any 1d. Used so far: 25" in asked["why"]
    assert "25" not in asked["reason"]


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("[1, 2, 3, 4, 90000]", "5 numbers, from 1 to 90000"),
        (f"[0.{'0' * 100}9{'0' * 100}e105]", "about 90000"),
        ("[9e4, 1]", "about 90000 and 1"),
    ],
)
def test_no_order_or_spelling_hides_a_large_amount(shop, written, shown):
    payer = agent(shop, "payer")
    body = f'{{"tool": "app.pay", "args": {{"items": {written}}}}}'
    assert payer.post("/v1/calls", content=body).json()["decision"] == "ask"
    waiting = shop.approver.get("/v1/approvals").json()["approvals"]
    [asked] = (it for it in waiting if it["run"] == payer.run)
    assert f"`items[]` = {shown})" in asked["summary"] and f"({shown})" in asked["why"]


def test_the_limit_is_the_highest_that_applies_to_this_call(shop):
    assert "over the 20 that" in question(agent(shop, "tiers"), "refund", to=KIM, amount=600)["why"]


def test_no_limit_is_blamed_for_a_call_that_a_smaller_amount_would_not_help(shop):
    asked = question(agent(shop, "mailer", tainted=True), "mail", to=EVE, copies=3)
    assert "`to` didn't come from the user" in asked["why"] and "over the" not in asked["why"]


def test_a_refusal_names_the_highest_limit(shop):
    refused = refusal(agent(shop, "billing"), "refund", to=KIM, amount=9001)
    assert "`amount` is above the maximum of 9000; to permit it: loosen" in refused


@pytest.mark.parametrize("role", ["billing", "broad"])
@pytest.mark.parametrize("amount", [-5, "5"])
def test_no_loosening_is_offered_for_an_amount_that_no_total_can_count(shop, role, amount):
    refused = refusal(agent(shop, role), "refund", to=KIM, amount=amount)
    assert "loosen" not in refused and "not negative" in refused


def test_a_parameter_is_shown_as_the_hosts(shop):
    asked = question(agent(shop, "billing", tainted=True), "refund", to=KIM, amount=250)
    shown = shop.cli("approve", asked["id"], "--deny").stdout
    assert f'from the host: to "{KIM}", the run\'s parameter `customer`' in shown
    assert "NOT VOUCHED" not in shown and "unknown origin" not in shown


def test_a_parameter_that_no_rule_names_still_asks_and_the_question_says_why(shop):
    mailer = agent(shop, "mailer", tainted=True)
    asked = question(mailer, "mail", to=KIM, copies=1)
    assert "`to` is the run's parameter `customer`, but no rule under `allow`" in asked["why"]
    assert not asked["values"][0]["vouched"]
    other = question(mailer, "mail", to=EVE, copies=1)
    assert f'NOT VOUCHED: to "{EVE}"' in shop.cli("approve", other["id"], "--deny").stdout


def test_an_alert_does_not_say_that_a_parameter_came_from_untrusted_text(shop):
    for address, origin in (
        (KIM, "equals the run's parameter `customer`"),
        (EVE, "came from app.tic"),
    ):
        mailer = agent(shop, "mailer")
        call = mailer.call("app.ticket")["id"]
        assert mailer.post(f"/v1/calls/{call}/result", {"result": f"Mail {address}"}).is_success
        question(mailer, "mail", to=address, copies=1)
        assert f"That {origin}" in shop.cli("alerts", "--run", mailer.run).stdout


def test_a_question_says_that_private_data_could_leave_whatever_else_makes_it_ask(shop):
    poster = agent(shop, "poster", tainted=True)
    assert "private" not in question(poster, "post", text="All is well.")["why"]
    allowed(poster, "vault")
    why = question(poster, "post", text="hunter2")["why"]
    assert "no target" in why and "also holds private data (app.vault)" in why


def test_the_advice_for_a_tool_with_no_target_works_and_lets_no_private_data_out(shop):
    poster = agent(shop, "poster", tainted=True, user="lee")
    answer = poster.call("app.post", text="First.")
    assert "an agent that holds no private data" in answer["reason"]
    assert shop.cli("approve", answer["approval"], "--remember", "always").returncode == 0
    poster = agent(shop, "poster", tainted=True, user="lee")
    allowed(poster, "post", text="Second.")
    allowed(poster, "vault")
    assert "private data" in question(poster, "post", text="hunter2")["why"]


def test_a_rule_under_ask_is_the_first_reason_even_for_a_tainted_agent(shop):
    why = question(agent(shop, "poster", tainted=True), "refund", to=KIM)["why"]
    assert why.startswith("the role poster lists this call under `ask`. Also, ")


def test_a_refusal_gives_the_line_of_the_rule_to_loosen(shop):
    line = shop.policy.read_text().splitlines().index(MAIL_RULE) + 1
    assert f"leastwise.toml:{line})" in refusal(agent(shop, "mailer"), "mail", to=KIM, copies=9)
