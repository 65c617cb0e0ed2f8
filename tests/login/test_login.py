"""Login, expiry, refresh and revocation, against a real authorization server."""

import json
import socket
import stat
from urllib.parse import parse_qs, urlsplit

import pytest

from support.harness import BINARY, role, table, wait_for
from support.logins import Protected, browse, log_in, logging_in
from support.new_user import Newcomer
from support.raw_mcp import ERAS

COMMAND = "`leastwise login notes`"
WORKER = role("worker", "notes.*")
CODE, REFRESH = "authorization_code", "refresh_token"
SECRET = "a secret: 100% +real"


@pytest.fixture(scope="module")
def protected():
    with Protected() as server:
        yield server


@pytest.fixture
def notes(protected):
    return protected.reset()


@pytest.fixture
def logged_in(install, notes):
    def logged_in(more="", env=None, **keys):
        leastwise = install(notes.table(**keys) + WORKER + more, env)
        login = log_in(leastwise)
        assert login.returncode == 0, login.said
        return leastwise

    return logged_in


def asked(address, name):
    return parse_qs(urlsplit(address).query)[name][0]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_a_running_gateway_says_how_to_log_in_and_then_announces_the_tools(install, notes):
    leastwise = install(notes.table() + WORKER)
    client = leastwise.stdio("worker")
    assert client.tools() == []
    reply = client.call("read")
    assert reply.refused("upstream_unavailable") and COMMAND in reply.text
    assert COMMAND in leastwise.stderr
    assert leastwise.cli("login").stdout == "notes: not logged in\n"

    client.notifications.clear()
    assert "notes: logged in at http://127.0.0.1" in log_in(leastwise).said
    wait_for(lambda: client.heard("notifications/tools/list_changed"))
    assert client.tools() == ["leak", "read", "write"]
    assert client.call("read").text == "a note"
    assert "with the scope notes:read" in leastwise.cli("login").stdout


def test_profile_says_how_to_log_in_and_then_drafts_the_tools(install, notes):
    leastwise = install(notes.table() + WORKER)
    before = leastwise.cli("profile", "notes")
    assert before.returncode == 2 and COMMAND in before.stderr.splitlines()[-1], before.stderr
    log_in(leastwise)
    after = leastwise.cli("profile", "notes", "--confirm", "read")
    assert "Confirmed as read: read" in after.stdout, after.stdout + after.stderr


def test_a_server_on_the_old_transport_takes_a_login_too(install, notes):
    leastwise = install(notes.table(url=f"{notes.url}/sse") + WORKER)
    client = leastwise.stdio("worker")
    assert COMMAND in client.call("read").text and COMMAND in leastwise.stderr
    log_in(leastwise)
    assert client.call("read").ok
    notes.control(forget=True)
    assert client.call("read").ok and notes.seen("events") == [CODE, REFRESH]


def test_the_browser_is_opened_and_only_the_right_response_ends_the_login(install, notes, tmp_path):
    opened, browser = tmp_path / "opened", tmp_path / "my browser"
    browser.write_text(f'#!/bin/sh\necho "$2" > {opened}\n')
    browser.chmod(0o755)
    leastwise = install(notes.table() + WORKER, {"BROWSER": f"missing:'{browser}' --new-tab"})
    with logging_in(leastwise.command("login", "notes"), env=leastwise.env) as login:
        wait_for(lambda: opened.exists() and opened.read_text() == f"{login.address}\n")
        assert asked(login.address, "resource") == notes.url
        back = asked(login.address, "redirect_uri")
        for query in ("", "?code=forged", "?code=forged&state=other", "?error=no&state="):
            assert browse(back + query).status_code == 400
        assert "logged in" in browse(login.address).text
    assert (login.returncode, notes.seen("events")) == (0, [CODE])


def test_over_ssh_the_last_address_is_pasted(install, notes):
    leastwise = install(notes.table() + WORKER)
    command = leastwise.command("login", "notes", "--no-browser")
    with logging_in(command, env=leastwise.env) as login:
        last = browse(login.address, stop_at=asked(login.address, "redirect_uri"))
        print("something else", last, sep="\n", file=login.stdin, flush=True)
    assert login.returncode == 0 and "Paste the whole address" in login.said
    assert leastwise.stdio("worker").call("read").ok


@pytest.mark.parametrize("client_id", ["public", "private"])
def test_a_client_that_was_registered_beforehand_logs_in_and_out(logged_in, notes, client_id):
    oauth = {"client_id": client_id}
    if client_id == "private":
        back = f"http://localhost:{free_port()}/back"
        oauth |= {"client_secret": {"env": "SECRET"}, "redirect_uri": back}
    leastwise = logged_in(oauth=oauth, env={"SECRET": SECRET})
    notes.control(forget=True)
    assert leastwise.stdio("worker").call("read").ok
    assert SECRET not in (leastwise.state / "logins/notes.json").read_text()
    assert leastwise.cli("logout", "notes").returncode == 0
    assert notes.seen("events") == [CODE, REFRESH, "revoked"]


def test_a_token_that_expires_is_refreshed(logged_in, notes):
    notes.control(life=1)
    leastwise = logged_in()
    notes.control(life=3600)
    wait_for(lambda: not notes.accepts(notes.seen("tokens")[0]))
    client = leastwise.stdio("worker")
    assert client.call("read").ok and client.call("read").ok
    assert notes.seen("events") == [CODE, REFRESH]


def test_many_processes_spend_each_refresh_token_once(logged_in, notes):
    leastwise = logged_in()
    clients = [leastwise.stdio("worker", era=era) for era in ERAS * 2]
    for _ in range(3):
        before = notes.control(forget=True, hold=True)["held"]
        calls = [client.start_call("read") for client in clients for _ in range(3)]
        wait_for(lambda before=before: notes.control()["held"] > before)
        notes.control(hold=False)
        assert all(call.reply().ok for call in calls)
    assert notes.seen("events") == [CODE, REFRESH, REFRESH, REFRESH]

    # The control: this authorization server does punish a second use.
    saved = json.loads((leastwise.state / "logins/notes.json").read_text())
    spent = {"grant_type": REFRESH, REFRESH: notes.seen("tokens")[1]}
    notes.http.post(saved["token_endpoint"], data=spent | {"client_id": saved["client"]["id"]})
    assert COMMAND in clients[0].call("read").text


@pytest.mark.parametrize("ending", ["cancelled", "terminated", "killed"])
def test_a_new_refresh_token_outlasts_the_call_and_the_process(logged_in, notes, ending):
    leastwise = logged_in()
    client = leastwise.stdio("worker")
    before = notes.control(forget=True, hold=True)["held"]
    call = client.start_call("read")
    wait_for(lambda: notes.control()["held"] > before)
    # The old token is spent, and the answer is on its way.
    if ending == "cancelled":
        client.cancel(call)
        client.result("ping")
    elif ending == "terminated":
        client.process.terminate()
    else:
        client.process.kill()
        client.process.wait()
    notes.control(hold=False)

    other = leastwise.stdio("worker")
    assert other.call("read").ok
    notes.control(forget=True)
    assert other.call("read").ok
    assert notes.seen("events") == [CODE, REFRESH, REFRESH]


def test_an_authorization_server_that_is_down_costs_no_login(logged_in, notes):
    client = logged_in().stdio("worker")
    notes.control(forget=True, down=True)
    assert "try again later" in client.call("read").text
    notes.control(down=False)
    wait_for(lambda: client.call("read").ok)


def test_a_login_that_was_revoked_there_is_tried_once_and_can_be_made_again(logged_in, notes):
    leastwise = logged_in()
    clients = [leastwise.stdio("worker") for _ in range(2)]
    notes.control(end=True)
    assert all(COMMAND in client.call("read").text for client in clients * 2)
    assert notes.seen("events") == [CODE, "invalid_grant"] and COMMAND in leastwise.stderr
    assert leastwise.cli("login").stdout == "notes: not logged in\n"
    log_in(leastwise)
    assert all(client.call("read").ok for client in clients)


def test_logging_out_or_in_again_revokes_the_tokens(logged_in, notes):
    leastwise = logged_in()
    client = leastwise.stdio("worker")
    log_in(leastwise)
    first, _, second, _ = notes.seen("tokens")
    assert (notes.accepts(first), notes.accepts(second)) == (False, True)
    assert client.call("read").ok
    leastwise.write_policy("no policy")
    assert "revoked" in leastwise.cli("logout", "notes").stdout
    assert not notes.accepts(second) and not (leastwise.state / "logins/notes.json").exists()
    assert COMMAND in client.call("read").text


def test_a_call_that_needs_another_scope_gets_it_at_the_next_login(logged_in, notes):
    leastwise = logged_in()
    client = leastwise.stdio("worker")
    assert COMMAND in client.call("write").text and not notes.seen("effects")
    assert "notes:read offline_access notes:write" in log_in(leastwise).said
    assert client.call("write").ok and client.call("read").ok
    assert notes.seen("effects") == ["write"]


def test_the_policys_scopes_are_all_that_a_login_gets(logged_in, notes):
    leastwise = logged_in(oauth={"scopes": ["notes:read"]})
    client = leastwise.stdio("worker")
    assert "`oauth.scopes` lack a scope" in client.call("write").text
    assert "notes:write" not in log_in(leastwise).said
    assert client.call("read").ok and not client.call("write").ok
    assert "add them to `oauth.scopes`" in leastwise.stderr

    leastwise.write_policy(notes.table(oauth={"scopes": ["notes:write"]}) + WORKER)
    assert COMMAND in leastwise.stdio("worker").call("read").text


def test_tokens_are_private_on_disk_and_in_no_result_record_or_log(install, notes, puppet):
    other = puppet(tools=["echo"])
    leastwise = install(notes.table() + other.table() + WORKER + role("other", "puppet.echo"))
    bystander = leastwise.stdio("other")
    said = log_in(leastwise).said
    client = leastwise.stdio("worker")
    notes.control(forget=True)
    leaked, tokens = client.call("leak").text, notes.seen("tokens")
    assert leaked.split()[-4:] == ["[redacted]"] * 4

    # A process that never uses the server.
    wait_for(lambda: bystander.call("echo", text=tokens[-1]).text.count("[redacted]"))
    records = json.dumps([each for each in leastwise.records() if "puppet" not in str(each)])
    assert not [token for token in tokens if token in said + records + leastwise.stderr]
    folder = leastwise.state / "logins"
    modes = {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}
    assert (stat.S_IMODE(folder.stat().st_mode), modes) == (0o700, {0o600})


def test_no_rule_lets_an_agent_name_a_login(logged_in, puppet):
    files = puppet(tools=["echo"])
    echo = {"echo": {"effect": "read", "targets": {"text": "path"}}}
    leastwise = logged_in(files.table(tools=echo) + role("reader", "puppet.echo"))
    client = leastwise.stdio("reader")
    assert client.call("echo", text=str(leastwise.folder / "stderr")).ok
    assert not client.call("echo", text=str(leastwise.state / "logins/notes.json")).ok
    assert files.calls() == ["echo"]


def test_a_token_goes_only_to_the_url_that_it_is_for(logged_in, notes, puppet):
    leastwise, other = logged_in(), puppet(transport="http")
    leastwise.write_policy(table("servers.notes", url=other.url) + WORKER)
    assert leastwise.stdio("worker").call("echo").ok
    assert not [token for token in notes.seen("tokens") if token in json.dumps(other.heard())]
    leastwise.write_policy(notes.table() + WORKER)
    assert leastwise.stdio("worker").call("read").ok


def test_init_takes_in_servers_that_need_a_login(tmp_path, cleanup, notes):
    user, port = Newcomer(tmp_path, cleanup), free_port()
    remote = {"type": "http", "url": notes.url}
    elsewhere = remote | {"oauth": {"authServerMetadataUrl": f"{notes.url}/other"}}
    user.has(
        {
            "notes": remote,
            "claude": remote | {"oauth": {"clientId": "a", "scopes": "b c", "callbackPort": port}},
            "cursor": remote
            | {"auth": {"CLIENT_ID": "d", "CLIENT_SECRET": SECRET, "scopes": ["e"]}},
            "elsewhere": elsewhere,
        }
    )
    said = user.run("init", "--wrap")
    assert all(f"  leastwise login {name}" in said for name in ("notes", "claude", "cursor"))
    assert user.servers() == {"elsewhere": elsewhere, "leastwise": user.gateway()}
    back, secret = f"http://localhost:{port}/callback", {"env": "CURSOR_CLIENT_SECRET"}
    assert {name: each.get("oauth") for name, each in user.written()["servers"].items()} == {
        "notes": None,
        "claude": {"client_id": "a", "scopes": ["b", "c"], "redirect_uri": back},
        "cursor": {"client_id": "d", "client_secret": secret, "scopes": ["e"]},
    }
    assert SECRET not in user.policy.read_text() + said

    client = user.client()
    command = [BINARY, "login", "notes", "--no-browser"]
    with logging_in(command, env=user.env, cwd=user.project) as login:
        browse(login.address)
    assert client.tools() == ["notes_leak", "notes_read", "notes_write"]
    assert client.call("notes_read").refused("needs_approval")
    user.approve()
    assert "a note" in client.call("notes_read").text
