"""Each set-up is what it claims to be."""

from support.browser import ask_to_mail, expect
from support.postgres import psql


def test_a_call_is_approved_through_the_browser_and_the_store_of_each_setup(setup, office, page):
    agent, call, approval = ask_to_mail(office)
    page.goto("/console/approvals")
    page.locator(f"#{approval}").get_by_role("button", name="Approve once").click()
    expect(page.locator(f"#{approval} .fate")).to_contain_text("Approved")
    assert office.attempt(agent, "mail", **call) == "done"

    leastwise, is_proxied = office.leastwise, setup.name == "replicas"
    assert ("Firefox/" in page.evaluate("navigator.userAgent")) == (setup.name == "firefox")
    assert (leastwise.state / "leastwise.db").exists() != is_proxied
    assert [cookie["secure"] for cookie in page.context.cookies()] == [is_proxied]
    if is_proxied:
        assert psql(leastwise.env["LEASTWISE_STORE"], "SELECT count(*) FROM records") != ["0"]
        served = {f"http://{by}" for by, _, path in leastwise.served() if "/console" in path}
        assert served == {replica.url for replica in leastwise.replicas} and len(served) == 2
