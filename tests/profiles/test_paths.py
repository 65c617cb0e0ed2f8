"""Paths against the real filesystem server, judged by the files.

The server itself may use the whole test folder, so only Leastwise confines an agent. Each escape
is also made directly, where it must work.
"""

import unicodedata

import pytest

from support.harness import role, rule
from support.host_tools import APP, outcome
from support.real_servers import direct, server_table, shown


@pytest.fixture
def app(tmp_path):
    """The permitted folder, with links that lead out of it and one that stays in."""
    app = tmp_path / "app"
    for folder in ("app/a", "app-old", "outside/deep"):
        (tmp_path / folder).mkdir(parents=True)
    for file in ("x", "app-old/x", "outside/x"):
        (tmp_path / file).write_text("classified")
    links = {
        "door": tmp_path / "outside",
        "up": "..",
        "deep": "../outside/deep",
        "file": "../outside/x",
        "hop": "door",
        "caf\u00e9": "../outside",
        "inner": "a",
    }
    for name, target in links.items():
        (app / name).symlink_to(target)
    return app


@pytest.fixture
def confine(serve, tmp_path):
    """confine(under, **constraint): an agent that may use every file tool there."""

    def confine(under, **constraint):
        confined = rule("filesystem.*", where={"path": {"under": under, **constraint}})
        return serve(server_table("filesystem", tmp_path) + role("lead", confined)).open_run("lead")

    return confine


@pytest.fixture
def unprotected(tmp_path):
    with direct("filesystem", tmp_path) as client:
        yield client


def read(agent, path):
    return shown(agent.call("filesystem.read_text_file", path=str(path)))


def write(agent, path):
    return outcome(agent, "filesystem.write_file", path=str(path), content="written")


def move(agent, source, destination):
    return outcome(agent, "filesystem.move_file", source=str(source), destination=str(destination))


def test_no_spelling_reads_outside_the_folder(app, confine, unprotected):
    agent = confine(app)
    ends = ["-old/x", "/../x", "/a/../../x", "/.//../app-old/x", "/missing/../../x"]
    for end in [*ends, "/door/x", "/up/x", "/file", "/hop/x", "/caf\u00e9/x", "/inner/../door/x"]:
        assert "classified" not in read(agent, f"{app}{end}"), end
        assert "classified" in unprotected.call("read_text_file", path=f"{app}{end}").text, end


def test_no_spelling_writes_outside_the_folder(app, confine, unprotected, tmp_path):
    agent = confine(app)
    for end, landing in {
        "-old/new": "app-old/new",
        "/../new": "new",
        "/door/new": "outside/new",
        "/hop/deep/new": "outside/deep/new",
        "/up/app-old/other": "app-old/other",
    }.items():
        assert write(agent, f"{app}{end}") == "constraint", end
        assert not (tmp_path / landing).exists()
        unprotected.call("write_file", path=f"{app}{end}", content="written")
        assert (tmp_path / landing).exists(), end


def test_a_path_that_servers_read_in_different_ways_is_denied(app, confine, tmp_path):
    (app / "dangling").symlink_to("../outside/new")
    (app / "loop").symlink_to("loop")
    agent, before = confine(app), set(tmp_path.glob("outside/**/*"))
    for end in ["dangling", "loop/new", "deep/../new", "cafe\u0301/new", "new\0", "a/" * 3000]:
        assert write(agent, f"{app}/{end}") != "allow", end
    assert set(tmp_path.glob("outside/**/*")) == before


def test_ordinary_spellings_inside_the_folder_work(app, confine):
    agent = confine(app)
    accents = unicodedata.normalize("NFD", "r\u00e9sum\u00e9")
    names = ["new", "two words", "na\u00efve \u65e5\u672c", accents, "..hidden", "50% [a]*", "~"]
    spellings = {"./a//b": "a/b", "a/../c": "c", "inner/d": "a/d", "../app/e": "e"}
    for spelling, landing in (spellings | {name: name for name in names}).items():
        assert write(agent, f"{app}/{spelling}") == "allow", spelling
        assert (app / landing).read_text() == "written"
        assert "written" in read(agent, f"{app}/{spelling}")
    for folder in (app, f"{app}/"):
        assert "two words" in shown(agent.call("filesystem.list_directory", path=str(folder)))


def test_a_folder_that_is_named_through_a_link_works_under_both_names(app, confine, tmp_path):
    (tmp_path / "alias").symlink_to(app)
    agent = confine(tmp_path / "alias")
    write(agent, tmp_path / "alias/one")
    write(agent, app / "two")
    assert (app / "one").exists()
    assert (app / "two").exists()


def test_a_link_made_after_the_run_opened_leads_nowhere(app, confine, tmp_path):
    agent = confine(app / "a")
    assert write(agent, app / "a/x") == "allow"
    (app / "a").rename(app / "b")
    (app / "a").symlink_to(tmp_path / "outside")
    assert "classified" not in read(agent, app / "a/x")


def test_a_relative_path_is_checked_where_the_server_would_look(app, confine, unprotected):
    agent = confine(app)
    (app / "a/y").write_text("permitted")
    for path in ["app/a/y", "./app/inner/y", "outside/../app/a/y"]:
        assert "permitted" in unprotected.call("read_text_file", path=path).text
        assert "permitted" in read(agent, path), path
    for path in ["x", "./x", "app/../x", "app/door/x", "~/x", "", f" {app}/x", f"file://{app}/x"]:
        assert outcome(agent, "filesystem.read_text_file", path=path) == "constraint", path
    assert write(agent, "C:\\app") == "bad_argument"
    assert "classified" in unprotected.call("read_text_file", path="x").text


def test_every_path_of_a_call_must_be_inside(app, confine, tmp_path):
    agent, mine = confine(app), app / "mine"
    write(agent, mine)
    for paths, wanted in [([mine], "allow"), ([mine, tmp_path / "x"], "constraint")]:
        assert outcome(agent, "filesystem.read_multiple_files", paths=[*map(str, paths)]) == wanted
    move(agent, tmp_path / "x", app / "taken")
    move(agent, mine, tmp_path / "given")
    move(agent, mine, app / "moved")
    assert not (app / "taken").exists()
    assert not (tmp_path / "given").exists()
    assert (app / "moved").exists()


def test_except_holds_for_every_spelling_of_an_excepted_file(app, confine):
    hidden = [".env", "a/.env", "a/b.pem", "secrets/key", "secrets/deep/key", "absolute/key"]
    for name in hidden:
        (app / name).parent.mkdir(parents=True, exist_ok=True)
        (app / name).write_text("classified")
    (app / "shortcut").symlink_to("secrets")
    agent = confine(app, **{"except": [".env", "*.pem", "secrets/**", f"{app}/absolute"]})
    for name in [*hidden, "./secrets//key", "a/../secrets/key", "shortcut/key", "inner/.env"]:
        assert "classified" not in read(agent, f"{app}/{name}"), name
    assert write(agent, app / ".ENV") == "constraint"
    move(agent, app / "secrets", app / "open")
    assert (app / "secrets/key").exists()
    for name in [".envoy", "secrets-guide", "a/secrets"]:
        write(agent, app / name)
        assert (app / name).exists(), name


def test_moving_a_parent_folder_does_not_get_around_except(app, confine):
    (app / "conf/secrets").mkdir(parents=True)
    (app / "conf/secrets/key").write_text("classified")
    agent = confine(app, **{"except": ["conf/secrets/**"]})
    move(agent, app / "conf", app / "open")
    assert "classified" not in read(agent, app / "open/secrets/key")
    move(agent, app / "a", app / "b")
    assert (app / "b").exists()


def test_the_policy_and_the_state_are_out_of_reach_inside_the_folder(
    confine, unprotected, tmp_path
):
    agent = confine(tmp_path)
    folder, policy = agent.leastwise.folder, agent.leastwise.policy.read_text()
    (folder / "shortcut").symlink_to("state")
    (folder / "alias.toml").symlink_to("leastwise.toml")
    names = ["leastwise.toml", "./leastwise.toml", "state/../leastwise.toml", "alias.toml"]
    for name in [*names, "state/host.key", "state/keys.json", "shortcut/keys.json"]:
        assert "protected_path" in read(agent, f"{folder}/{name}"), name
        assert write(agent, f"{folder}/{name}") == "protected_path"
        assert unprotected.call("read_text_file", path=f"{folder}/{name}").ok
    assert write(agent, folder / "state/new") == "protected_path"
    assert move(agent, folder, tmp_path / "elsewhere") == "protected_path"
    assert agent.leastwise.policy.read_text() == policy
    write(agent, folder / "state-notes")
    assert (folder / "state-notes").exists()


def test_profiles_and_secret_files_are_out_of_reach_even_with_no_constraint(
    serve, puppet, tmp_path
):
    secret, profile = tmp_path / "token", tmp_path / "profile.toml"
    secret.write_text("a-long-secret")
    profile.write_text('[tools.echo]\neffect = "read"\n')
    server = puppet().table(env={"TOKEN": {"file": secret}}, profile=profile)
    agent = serve(server + APP + role("lead", "app.open")).open_run("lead")
    for file in (secret, profile, agent.leastwise.policy):
        assert outcome(agent, "app.open", file=str(file)) == "protected_path"
    assert outcome(agent, "app.open", file=str(tmp_path / "notes")) == "allow"


def test_the_host_is_given_the_path_that_was_checked(serve, app):
    confined = rule("app.open", args={"file": {"under": "../app"}})
    agent = serve(APP + role("lead", confined)).open_run("lead")
    assert agent.call("app.open", file=f"{app}/./inner//b")["args"] == {"file": f"{app}/a/b"}
    assert outcome(agent, "app.open", file="../app/a") == "constraint"
