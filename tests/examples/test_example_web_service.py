"""Uses examples/web-service as its two users would, and looks at what the mail server sent."""

import json
import re
import runpy
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from support.browser import chromium, expect
from support.harness import BINARY, ROOT

EXAMPLE = ROOT / "examples" / "web-service"
KIM, CY = "kim@customer.example", "cy@corp.example"

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    deployment = runpy.run_path(str(EXAMPLE / "demo/deployment.py"))["Deployment"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LEASTWISE_BIN", str(BINARY))
        with deployment(tmp_path_factory.mktemp("service")) as service:
            yield service


def question_in(response):
    [address] = re.findall(r'action="(.*?)"', response.text)
    return address


def test_the_mail_is_sent_once_after_a_kill_and_users_keep_their_own_budget_and_token(tmp_path):
    kept = tmp_path / "kept"
    run = subprocess.run([EXAMPLE / "run", "--keep", kept], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    mails = map(json.loads, (kept / "outbox.jsonl").read_text().splitlines())
    assert [(it["from"], it["to"]) for it in mails] == [("ada", KIM), ("ada", CY), ("bob", CY)]
    assert "budget" in run.stdout and "The user said no" in run.stdout
    stored = [*kept.glob("checkpoints.db*"), *filter(lambda it: it.is_file(), kept.glob("state/*"))]
    everything = b"".join(file.read_bytes() for file in stored)
    assert KIM.encode() in everything
    for account in json.loads((kept / "accounts.json").read_text()).values():
        assert account["mail_token"].encode() not in everything


def test_a_question_is_its_users_alone_and_two_yeses_at_once_send_one_mail(service):
    before = service.sent()
    asked = question_in(service.request(0, "bob", "/chats/race", text="Answer ticket 7"))
    assert KIM not in service.request(1, "ada", "/chats/race").text
    for answer in ("yes", "no"):
        assert service.request(1, "ada", asked, answer=answer).status_code == 404
    url, login = service.urls[0] + asked, ("bob", service.accounts["bob"]["password"])
    yes = {"data": {"answer": "yes"}, "trust_env": False}
    assert httpx.post(url, auth=("bob", "guess"), **yes).status_code == 401
    foreign = {"Sec-Fetch-Site": "cross-site"}
    assert httpx.post(url, auth=login, headers=foreign, **yes).status_code == 403
    assert service.sent() == before
    with ThreadPoolExecutor() as threads:
        both = threads.map(
            lambda worker: service.request(worker, "bob", asked, answer="yes"), (0, 1)
        )
        assert sorted(response.status_code for response in both) == [200, 404]
    assert service.sent() == [*before, ("bob", KIM)]


def test_a_new_message_drops_the_question(service):
    before = service.sent()
    asked = question_in(service.request(0, "bob", "/chats/drop", text="Answer ticket 8"))
    assert "<section>" not in service.request(1, "bob", "/chats/drop", text="Never mind").text
    assert service.request(0, "bob", asked, answer="yes").status_code == 404
    assert service.sent() == before


def test_in_a_browser_a_tickets_markup_stays_text_and_yes_sends_the_mail(service):
    before = service.sent()
    login = {"username": "ada", "password": service.accounts["ada"]["password"]}
    with chromium() as browser:
        page = browser.new_context(http_credentials=login).new_page()
        page.goto(f"{service.urls[0]}/chats/browser")
        page.get_by_label("Message").fill("Answer ticket 7")
        page.get_by_role("button", name="Send").click()
        expect(page.locator("section")).to_contain_text("<b>My parcel</b> is late. <script>")
        assert page.locator("script, section b").count() == 0 and service.sent() == before
        page.screenshot(path=service.folder / "question.png")
        page.get_by_role("button", name="Yes").click()
        expect(page.locator("body")).to_contain_text(f"Sent to {KIM} from ada's account.")
        expect(page.locator("section")).to_have_count(0)
    assert service.sent() == [*before, ("ada", KIM)]
