"""Finding out what happened, with the console's own forms and links."""

import re

from support.browser import REQUEST, expect, launder


def test_a_run_is_found_by_its_words_and_leads_to_an_agents_story(office, page):
    team, _ = launder(office), office.clean(request="Water the plants")
    expect(page.locator("#runs tbody tr")).to_have_count(2)
    page.get_by_label("Words of a request").fill("Churn board")
    page.keyboard.press("Enter")
    expect(page.locator("#total")).to_have_text("1 run")
    page.get_by_role("link", name=REQUEST).click()
    page.locator("#roster").get_by_role("link", name="publisher").click()
    expect(page).to_have_url(re.compile(f"/agents/{team.publisher.id}"))
    expect(page.locator("#private-by li")).to_contain_text(["office.diary", "analyst", "publisher"])
    expect(page.locator(f"#calls #{team.denial}")).to_be_visible()


def test_denials_are_found_with_the_form_and_a_refresh_keeps_what_is_typed(office, page):
    team = launder(office)
    page.goto(f"/console/runs/{team.lead.run}")
    page.get_by_role("link", name="Search it").click()
    page.get_by_label("Decision").select_option("Denied")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("#total")).to_have_text("1 record")
    expect(page.locator(f"#{team.denial}")).to_be_visible()

    tool = page.get_by_label("Tool")
    tool.press_sequentially("office.")
    team.reader.call("office.wipe", id="a")
    expect(page.locator("#total")).to_have_text("2 records")
    page.keyboard.type("wipe")
    page.keyboard.press("Enter")
    expect(page.locator("#found .line")).to_contain_text(["tried to call office.wipe"])
    expect(page.locator("#total")).to_have_text("1 record")
