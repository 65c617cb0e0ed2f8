"""Headless browsers, and a team whose doings there are to see in the console."""

import contextlib
import shutil
import sys
import sysconfig
from types import SimpleNamespace

from support.harness import PEERS, Leastwise, role, rule, table
from support.messaging import STRING, fields, reply, request, tell
from support.office import BOB, EVE, EVERYTHING, open_office
from support.raw_mcp import PATIENCE
from support.replicas import Replicas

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
# A thread can have only one Playwright, so the browsers that are open share it.
DRIVER = SimpleNamespace(playwright=None, users=0)


def open_console(folder, settings="", install=Leastwise):
    return open_office(folder, POLICY, settings, install)


def login_link(leastwise, *words):
    if isinstance(leastwise, Replicas):
        words += ("--url", leastwise.url)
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


def chromium():
    path = find_program("chromium", "chromium-browser", "google-chrome")
    return launch("chromium", executable_path=path, args=["--disable-quic"])


def firefox():
    """The ordinary Firefox, which Playwright drives by WebDriver BiDi. It looks up no name."""
    path = find_program("firefox-esr", "firefox")
    offline = {"network.dns.disabled": True}
    return launch(
        "firefox", executable_path=path, channel="moz-firefox", firefox_user_prefs=offline
    )


def find_program(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, f"there is no {names[0]} on PATH; run scripts/install-peers browser"
    return path


@contextlib.contextmanager
def launch(engine, **options):
    if not DRIVER.users:
        DRIVER.playwright = sync_playwright().start()
    DRIVER.users += 1
    try:
        with contextlib.closing(DRIVER.playwright[engine].launch(**options)) as browser:
            yield browser
    finally:
        DRIVER.users -= 1
        if not DRIVER.users:
            DRIVER.playwright.stop()


@contextlib.contextmanager
def tab(browser, leastwise, login=(), **options):
    """A page that is logged in, by `leastwise console` with the words in `login`. It must break no
    policy, raise nothing and ask no other site."""
    if leastwise.url.startswith("https:"):
        options["ignore_https_errors"] = True
    options = {"base_url": leastwise.url, "viewport": {"width": 1160, "height": 900}} | options
    with contextlib.closing(browser.new_context(**options)) as context:
        context.set_default_timeout(PATIENCE * 1000)
        context.add_init_script(WATCH)
        if options.get("java_script_enabled") is False and browser.browser_type.name == "firefox":
            # Firefox ignores that option. The console's policy lets no other script run.
            context.route(
                "**/console.js", lambda it: it.fulfill(content_type="text/javascript", body="")
            )
        page = context.new_page()
        page.errors, asked = [], []
        page.on("console", lambda line: line.type == "error" and page.errors.append(line.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("request", lambda request: asked.append(request.url))
        page.goto(login_link(leastwise, *login))
        page.wait_for_url(lambda url: "/console/login" not in url)
        yield page
        assert not page.errors, page.errors
        assert [url for url in asked if not url.startswith(f"{leastwise.url}/console")] == []
