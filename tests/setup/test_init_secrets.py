"""No secret of a client's file reaches the policy or the terminal, and each reaches its server."""

import json
import sys

import pytest

from support.new_user import Newcomer, entry

# Notes how it was started, and then becomes the server whose command is in the first argument.
WITNESS = """import json, os, sys
with open(sys.argv[1] + ".seen", "w") as file:
    json.dump({"args": sys.argv[2:], "env": dict(os.environ)}, file)
command = json.load(open(sys.argv[1]))
os.execv(command[0], command)
"""


@pytest.fixture
def user(tmp_path, cleanup):
    return Newcomer(tmp_path, cleanup)


class Witness:
    def __init__(self, server, name="witness"):
        self.program, self.note = server.folder / name, server.folder / "command"
        self.note.write_text(json.dumps(server.command))
        source = WITNESS.replace("sys.argv[1]", repr(str(self.note))).replace("[2:]", "[1:]")
        self.program.write_text(f"#!{sys.executable} -S\n{source}")
        self.program.chmod(0o755)

    def entry(self, *args, **keys):
        return entry([self.program, *args], **keys)

    def take(self):
        file = self.note.with_suffix(".seen")
        seen = json.loads(file.read_text())
        file.unlink()
        return seen


def wrap(user, *secrets):
    said = user.run("init", "--wrap")
    assert [each for each in secrets if each in said + user.policy.read_text()] == []
    return said


def test_secrets_in_variables_and_arguments_stay_with_the_client_and_still_arrive(user, puppet):
    witness = Witness(puppet(tools=["echo"]))
    env = {
        "API_KEY": "plain words",
        "DATABASE": "postgres://ann:hunter-two@db.test/shop",
        "INNOCENT": "open-sesame",
        "FALLBACK": "${NOT_SET:-default-secret}",
        "SHOP": "app:dsn-secret@tcp(db.test)/shop",
        "PIN": "90417",
        "LOG_LEVEL": "debug",
    }
    args = {
        'it\'s $(a) `b` "c"': ["--password", 'it\'s $(a) `b` "c"'],
        "joined-secret": ["--api-key=joined-secret"],
        "header-secret": ["--header", "Authorization: Bearer header-secret"],
        "query-secret": ["https://mcp.test/mcp?apiKey=query-secret"],
        "userinfo-secret": ["redis://:userinfo-secret@cache.test"],
        "dsn-secret": ["app:dsn-secret@tcp(db.test)/other"],
        "json-secret": ["--config", '{"token": "json-secret"}'],
        "short-flag": ["-p", "short-flag"],
        "a7Kq2Zx9Lm4Pw8Rt": ["a7Kq2Zx9Lm4Pw8Rt"],
        "Zm9vYmFyMTIzNDU2Nzg5MA": ["Zm9vYmFyMTIzNDU2Nzg5MA=="],
        "plain words": ["--again", "plain words"],
    }
    words = ["--name", "two words; $PATH", "", *(word for each in args.values() for word in each)]
    (user.project / "app").mkdir()
    user.has({"shop": witness.entry(*words, env=env)})
    said = wrap(user, *args, "hunter-two", "open-sesame", "default-secret", "90417")
    assert "PIN is under 6 bytes" in said and "INNOCENT is in `pass_env`" in said
    assert user.written()["servers"]["shop"]["env"]["LOG_LEVEL"] == "debug"
    surveyed = witness.take()
    assert user.client().tools() == ["echo"]
    for seen in (surveyed, witness.take()):
        assert seen["args"] == words
        assert seen["env"].items() >= (env | {"FALLBACK": "default-secret"}).items()


def test_two_servers_keep_their_own_values_of_one_variable(user, puppet):
    witnesses = {name: Witness(puppet(name, tools=["echo"])) for name in ("work", "play")}
    envs = {name: {"TOKEN": f"{name}-token", "TEAM": f"{name}-team"} for name in witnesses}
    user.has({name: each.entry(env=envs[name]) for name, each in witnesses.items()})
    wrap(user, "-token", "-team")
    user.client().tools()
    for name, other in (("work", "play"), ("play", "work")):
        env = witnesses[name].take()["env"]
        assert env.items() >= envs[name].items() and f"{other}-token" not in env.values()


def test_references_are_left_for_the_client_to_fill_in(user, puppet):
    witness, place = Witness(puppet(tools=["echo"])), ["servers"]
    user.env["MY_TOKEN"] = "at-first"
    env = {
        "A_TOKEN": "${MY_TOKEN}",
        "B_TOKEN": "x-${env:MY_TOKEN}",
        "C_TOKEN": "${input:api-key}",
        "D_TOKEN": "${OPTIONAL:-}",
    }
    server = witness.entry("${workspaceFolder}/src", "--key", "${input:api-key}", env=env)
    user.has({"shop": server}, user.project / ".vscode/mcp.json", place)
    wrap(user, "at-first")
    assert "at-first" not in user.config.read_text()
    user.env["MY_TOKEN"] = "renewed"
    user.client(place, {"input:api-key": "typed-in"}).tools()
    seen = witness.take()
    assert [seen["env"][name] for name in env] == ["renewed", "x-renewed", "typed-in", ""]
    assert seen["args"] == [f"{user.project}/src", "--key", "typed-in"]


def test_a_container_gets_the_variables_that_its_command_line_names(user, puppet):
    witness = Witness(puppet(tools=["echo"]), "docker")
    user.env |= {"DOCKER_CONTEXT": "mine", "HUB_TOKEN": "inherited", "UNRELATED": "no"}
    words = ["run", "-i", "-e", "HUB_TOKEN", "-e", "OWN", "-e", "DB=inline-value", "hub/image:1"]
    user.has({"hub": witness.entry(*words, env={"OWN": "own-value"})})
    wrap(user, "inherited", "inline-value", "own-value")
    user.client().tools()
    seen = witness.take()
    wanted = {"DOCKER_CONTEXT": "mine", "HUB_TOKEN": "inherited", "OWN": "own-value"}
    assert seen["args"] == words and seen["env"].items() >= wanted.items()
    assert "UNRELATED" not in seen["env"]


def test_headers_are_sent_and_redacted(user, puppet):
    remote = puppet(transport="http", tools=["leak"])
    headers = {"Authorization": "Bearer bearer-secret", "X-Tenant": "tenant-secret"}
    user.has({"remote": {"type": "http", "url": remote.url, "headers": headers}})
    wrap(user, "bearer-secret", "tenant-secret")
    client = user.client()
    for name in headers:
        client.call("leak", name=name)
        user.approve()
        assert "[redacted]" in client.call("leak", name=name).text
    assert remote.leaked() == list(headers.values())


def test_a_remote_server_whose_secret_is_an_input_is_guarded_without_being_asked(user, puppet):
    remote, place = puppet(transport="http", tools=["echo"]), ["servers"]
    server = {"url": remote.url, "headers": {"Authorization": "Bearer ${input:token}"}}
    user.has({"remote": server}, user.project / ".vscode/mcp.json", place)
    wrap(user)
    assert not remote.heard()
    assert user.client(place, {"input:token": "typed-in"}).call("echo").refused("needs_approval")
    assert remote.heard()[0]["headers"]["authorization"] == "Bearer typed-in"


def test_a_server_with_a_secret_in_its_url_is_named_and_left_with_the_client(user, puppet):
    url = puppet("remote", transport="http").url
    user.env["MY_KEY"] = "variable-secret"
    left = {
        "query": {"url": f"{url}?api_key=query-secret"},
        "path": {"url": f"{url}/a7Kq2Zx9Lm4Pw8Rt"},
        "user": {"url": url.replace("//", "//ann:user-secret@")},
        "variable": {"url": url + "/${MY_KEY}"},
    }
    user.has({"notes": entry(puppet(tools=["echo"]).command)} | left)
    said = wrap(user, "-secret", "a7Kq2Zx9Lm4Pw8Rt")
    assert all(f"`{name}`: its URL may hold a secret" in said for name in left)
    assert user.servers().items() >= left.items()


def test_a_secret_that_a_failing_server_prints_is_redacted(user):
    (script := user.project / "fail.sh").write_text('echo "bad key $API_KEY" >&2; sleep 0.2')
    user.has({"loud": entry(["sh", script], env={"API_KEY": "loud-secret"})})
    said = user.run("init", status=2)
    assert "bad key [redacted]" in said and "loud-secret" not in said
