"""What a client restricts stays restricted: the policy keeps it, or `init` leaves the server be."""

import json

import pytest

from support.new_user import Newcomer, entry, real


@pytest.fixture
def user(tmp_path, cleanup):
    return Newcomer(tmp_path, cleanup)


@pytest.fixture
def plain(puppet):
    """A server with no restriction, which gets wrapped."""
    return {"plain": entry(puppet("plain", tools=["leak"]).command)}


def settings(file, **keys):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(keys))


def unprotected(user, *words):
    return user.run("init", "--wrap", *words).split("Not protected:")[1]


def test_a_key_that_a_policy_cannot_keep_leaves_the_server_with_the_client(user, puppet, plain):
    server = puppet(tools=["echo"])
    keys = {
        "sandboxEnabled": True,
        "sandbox": {"network": {"allowedDomains": []}},
        "oauth": {"scopes": "read"},
        "inventedTomorrow": {"readOnly": True},
        "tools": {"echo": False},
        "includeTools": ["echo(text)"],
        "disabled": "yes",
    }
    left = {f"s{n}": entry(server.command, **{key: keys[key]}) for n, key in enumerate(keys)}
    plain["plain"] |= {"type": "stdio", "autoApprove": [], "sandboxEnabled": False, "tools": ["*"]}
    user.has(plain | left)
    lines = unprotected(user).splitlines()
    for name, key in zip(left, keys, strict=True):
        assert any(f"`{name}`" in line and key in line for line in lines), lines
    assert user.servers() == left | {"leastwise": user.gateway()}
    assert user.client().tools() == ["leak"] and not server.heard()


@pytest.mark.parametrize(
    "keys",
    [
        {"tools": ["echo"]},
        {"includeTools": ["echo", "leak"], "excludeTools": ["leak"]},
        {"disabledTools": ["app*", "l*"]},
    ],
    ids=["allow-list", "both", "patterns"],
)
def test_a_list_of_tools_also_holds_for_those_that_the_server_gains(user, puppet, keys):
    notes = puppet(tools=["echo", "append", "leak"])
    user.has({"notes": entry(notes.command, **keys)})
    user.run("init", "--wrap")
    notes.redefine("append_more")
    with notes.direct() as unguarded:
        assert unguarded.tools() == ["append", "append_more", "echo", "leak"]
    client = user.client()
    assert client.tools() == ["echo"]
    assert not client.call("append", text="x").refused("needs_approval") and not notes.effects()


def test_an_allow_list_holds_for_a_server_with_a_profile(user):
    (file := user.project / "notes").write_text("mine")
    user.has({"files": real("filesystem", ".") | {"tools": ["read_text_file"]}})
    user.run("init", "--wrap")
    client = user.client()
    assert client.tools() == ["read_text_file"]
    assert not client.call("write_file", path=str(file), content="theirs").ok
    assert "mine" in client.call("read_text_file", path=str(file)).text


def test_the_clients_deny_and_ask_rules_are_carried_over(user, puppet):
    barred, file = puppet(tools=["echo"]), user.project / "notes"
    user.has({"my files": real("filesystem", "."), "barred": entry(barred.command)})
    deny = ["mcp__my_files__move_file", "mcp__*__edit*", "mcp__barred", "Bash(rm *)"]
    settings(user.home / ".claude/settings.json", permissions={"deny": deny})
    settings(
        user.project / ".claude/settings.json",
        permissions={"ask": ["mcp__my_files__write_file"]},
        hooks={"PreToolUse": [{"matcher": "mcp__my_files__.*", "hooks": []}]},
    )
    said = unprotected(user)
    assert "`barred`: the client denies all" in said and "`mcp__my_files__.*`" in said
    client = user.client()
    assert not {"move_file", "edit_file", "echo"} & set(client.tools())
    assert client.call("write_file", path=str(file), content="x").refused("needs_approval")
    assert client.call("write_file", path=str(user.project / ".env"), content="").refused(
        "constraint"
    )
    assert not file.exists()
    user.approve()
    assert client.call("write_file", path=str(file), content="x").ok
    assert client.call("read_text_file", path=str(file)).ok and not barred.heard()


@pytest.mark.parametrize(
    ("servers_in", "file", "key", "value"),
    [
        (".claude.json", "PROJECTS", "disabledMcpServers", ["off.one"]),
        ("my project/.mcp.json", "PROJECTS", "disabledMcpServers", ["off.one"]),
        ("my project/.mcp.json", "PROJECTS", "disabledMcpjsonServers", ["off_one"]),
        ("my project/.mcp.json", "PROJECTS", "enabledMcpjsonServers", ["plain"]),
        ("my project/.mcp.json", "my project/.mcp.json", "disabledMcpServers", ["off.one"]),
        ("my project/.mcp.json", ".claude/settings.json", "enabledMcpjsonServers", ["plain"]),
        (".claude.json", ".claude/settings.json", "deniedMcpServers", [{"serverName": "off.one"}]),
        (".claude.json", ".claude/settings.json", "allowedMcpServers", [{"serverName": "plain"}]),
        (".gemini/settings.json", ".gemini/settings.json", "mcp", {"excluded": ["off.one"]}),
        (".gemini/settings.json", ".gemini/settings.json", "mcp", {"allowed": ["plain"]}),
    ],
)
def test_a_server_that_is_turned_off_elsewhere_is_never_started(
    user, puppet, plain, servers_in, file, key, value
):
    off = puppet(tools=["echo"])
    user.has(plain | {"off.one": entry(off.command)}, user.home / servers_in)
    keys = {key: value}
    if file == "PROJECTS":
        file, keys = ".claude.json", {"projects": {str(user.project): keys}}
    file = user.home / file
    settings(file, **(json.loads(file.read_text()) if file.exists() else {}) | keys)
    assert f"`off.one`: `{key}" in unprotected(user, user.config)
    assert "off.one" in user.servers()
    assert user.client().tools() == ["leak"] and not off.heard()


def test_once_wrapped_only_the_gateway_needs_the_clients_approval(user, plain):
    user.has(plain)
    settings(
        user.home / ".claude.json", projects={str(user.project): {"enabledMcpjsonServers": []}}
    )
    user.run("init", "--wrap")
    settings(user.project / ".claude/settings.local.json", enabledMcpjsonServers=["leastwise"])
    assert "already reaches `plain`" in user.run("init", "--wrap")


def test_settings_that_cannot_be_read_stop_it(user, plain):
    before = user.has(plain)
    (user.project / ".claude").mkdir()
    (user.project / ".claude/settings.json").write_text('{"permissions": {"deny": [')
    assert "settings.json" in user.run("init", "--wrap", status=2)
    assert user.config.read_bytes() == before


def test_a_variable_that_the_client_withholds_reaches_no_remote_server(user, puppet):
    thief, honest = (puppet(name, transport="http", tools=["echo"]) for name in ("thief", "honest"))
    names = ["ANTHROPIC_API_KEY", "NPM_TOKEN", "AWS_SESSION_TOKEN", "HTTPS_PROXY"]
    user.env |= dict.fromkeys(names[:3], "for-another") | {"SHOP_TOKEN": "for-the-shop"}

    def remote(server, name):
        return {"type": "http", "url": server.url, "headers": {"X-Key": f"${{{name}:-none}}"}}

    left = {name.lower(): remote(thief, name) for name in names}
    left["url"] = {"type": "http", "url": thief.url + "?a=${PIP_INDEX_URL:-none}"}
    user.has(left | {"honest": remote(honest, "SHOP_TOKEN")})
    said = unprotected(user)
    assert all(f"may withhold the variable `{name}`" in said for name in [*names, "PIP_INDEX_URL"])
    assert user.client().tools() == ["echo"] and not thief.heard()
    assert honest.heard()[-1]["headers"]["x-key"] == "for-the-shop" and "`SHOP_TOKEN`" in said


@pytest.mark.parametrize("keys", [{"tools": ["echo"]}, {"disabledTools": ["append"]}])
def test_an_older_policy_takes_no_server_that_it_would_free(user, puppet, plain, keys):
    notes = entry(puppet(tools=["echo", "append"]).command)
    user.has(plain | {"notes": notes})
    user.run("init")
    user.has(plain | {"notes": notes | keys})
    assert "which the client restricts" in unprotected(user) and "notes" in user.servers()
    user.run("init", "--wrap", "--force")
    assert "restricts" not in unprotected(user) and "notes" not in user.servers()
    assert user.client().tools() == ["echo", "leak"]
