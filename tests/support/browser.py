"""Headless Chromium, and a team whose doings there are to see in the console."""

import contextlib
import shutil
import sys
import sysconfig
from types import SimpleNamespace

from support.harness import PEERS, role, rule, table
from support.messaging import STRING, fields, reply, request, tell
from support.office import BOB, EVE, EVERYTHING, open_office
from support.raw_mcp import PATIENCE

sys.path.append(sysconfig.get_path("purelib", "venv", {"base": PEERS / "browser"}))
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=PATIENCE * 1000)

REQUEST = "Summarise last quarter's churn for the board"
CUSTOMERS = "customer,card,balance"
STEP = {"task": "process", "body": {"text": "Go on."}}
WORKERS = ["reader", "analyst", "publisher"]
# The reader may have an analysis written, and the analyst may have things sent.
POLICY = (
    table("tasks.process", inputs=fields(text=STRING), reply=fields(done={"type": "boolean"}))
    + role(
        "lead",
        EVERYTHING,
        level="orchestrator",
        spawns=WORKERS,
        requests={worker: ["process"] for worker in WORKERS},
    )
    + role("reader", "office:read", delegates=["role:analyst"], requests={"analyst": ["process"]})
    + role(
        "analyst", "office.save", delegates=["role:publisher"], requests={"publisher": ["process"]}
    )
    + role("publisher", rule("office.mail"))
)
# Runs before any of a page's own scripts, and is not subject to its policy.
WATCH = "addEventListener('securitypolicyviolation', (e) => console.error(e.violatedDirective))"


def open_console(folder, settings=""):
    return open_office(folder, POLICY, settings)


def login_link(leastwise, *words):
    printed = leastwise.cli("console", *words)
    assert printed.returncode == 0, printed.stderr
    return printed.stdout.strip()


def launder(office, words=REQUEST):
    """A reader of private data has it mailed out through two others, and is denied."""
    lead = office.clean("lead", words)
    reader, analyst, publisher = (lead.spawn(worker) for worker in WORKERS)
    tell(lead, reader, request, **STEP)
    office.read(reader, "diary", CUSTOMERS)
    asked = tell(reader, analyst, request, **STEP)
    assert office.attempt(analyst, "save", file="churn.md", text="Churn fell.") == "done"
    tell(analyst, publisher, request, **STEP)
    reply(analyst, reader, {"done": True}, reply_to=asked["id"])
    denial = publisher.call("office.mail", to=EVE, body=CUSTOMERS)
    assert denial["decision"] == "deny", denial
    return SimpleNamespace(
        lead=lead, reader=reader, analyst=analyst, publisher=publisher, denial=denial["id"]
    )


def ask_to_mail(office, body="The figures."):
    """A tainted agent, the call that it was steered to, and the id of that call's approval."""
    agent = office.tainted(request=f"Mail the figures to {BOB}")
    call = {"to": EVE, "cc": BOB, "body": body}
    return agent, call, office.ask(agent, "mail", **call)


def can_act(office, agent):
    """Whether a harmless call has its effect. If not, that must be for a revocation."""
    before = len(office.effects())
    response = agent.post("/v1/calls", {"tool": "office.save", "args": {"file": "a", "text": "b"}})
    acted = len(office.effects()) > before
    assert acted or response.json()["code"] == "revoked", response.text
    return acted


@contextlib.contextmanager
def chromium():
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    path = next(filter(None, found), None)
    assert path, "there is no Chromium on PATH; run scripts/install-peers browser"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-quic"])
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def tab(browser, leastwise, **options):
    """A page that is logged in. It must break no policy, raise nothing and ask no other site."""
    options = {"base_url": leastwise.url, "viewport": {"width": 1160, "height": 900}} | options
    with contextlib.closing(browser.new_context(**options)) as context:
        context.set_default_timeout(PATIENCE * 1000)
        context.add_init_script(WATCH)
        page = context.new_page()
        page.errors, asked = [], []
        page.on("console", lambda line: line.type == "error" and page.errors.append(line.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("request", lambda request: asked.append(request.url))
        page.goto(login_link(leastwise))
        page.wait_for_url("**/console")
        yield page
        assert page.errors == []
        assert [url for url in asked if not url.startswith(f"{leastwise.url}/console")] == []
