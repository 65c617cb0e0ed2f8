"""Root keys: where they are kept, and rotating and revoking them under a running service."""

import json
import stat
import subprocess

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from support.harness import role, rule, wait_for
from support.host_tools import APP, outcome, try_call, try_spawn
from support.messaging import code, described, note, opened, pack, try_open, unpack

POLICY = APP + role("lead", "app.look", spawns=["lead"], notes=["lead"])


@pytest.fixture
def leastwise(serve):
    return serve(POLICY)


def make_key(path):
    """Writes a private key as PEM, and returns the `x` of its public half."""
    key, plain = Ed25519PrivateKey.generate(), serialization.NoEncryption()
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, plain)
    path.write_bytes(pem)
    return pack(key.public_key().public_bytes_raw())


def keys(leastwise, *words):
    done = leastwise.cli("keys", "--json", *words)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def published(leastwise, field="kid"):
    return [key[field] for key in jwks(leastwise)["keys"]]


def jwks(leastwise):
    return leastwise.http.get(f"{leastwise.url}/.well-known/jwks.json").json()


def root_of(agent):
    return unpack(agent.info["token"][0].split(".")[0])["kid"]


def works(agent):
    return try_call(agent).json().get("decision") == "allow"


def verifies(leastwise, agent):
    return leastwise.cli("token", "verify", input=json.dumps(agent.info["token"])).returncode == 0


def test_the_state_folder_is_private_whatever_the_umask(install):
    leastwise = install(POLICY).start(umask=0)
    keys(leastwise, "rotate")
    files = [leastwise.state, *leastwise.state.rglob("*")]
    assert leastwise.state / "keys.json" in files
    assert [file.name for file in files if stat.S_IMODE(file.stat().st_mode) & 0o077] == []


def test_anyone_can_fetch_the_public_half_of_the_root_key(leastwise):
    [key] = jwks(leastwise)["keys"]
    assert set(key) == {"kty", "crv", "x", "kid", "alg", "use"}
    assert (key["kty"], key["crv"], key["alg"]) == ("OKP", "Ed25519", "EdDSA")
    assert key["kid"] == root_of(leastwise.open_run("lead"))
    assert keys(leastwise) == jwks(leastwise) == jwks(leastwise.restart())


def test_the_registry_gives_an_agents_key_level_and_status_to_its_run(leastwise):
    lead = leastwise.open_run("lead")
    child = lead.spawn("lead")
    entry = child.get(f"/v1/agents/{lead.id}").json()
    assert entry["key"] == unpack(lead.info["token"][0].split(".")[1])["cnf"]["jwk"]
    assert (entry["level"], entry["status"]) == ("unverified_worker", "active")
    assert code(leastwise.open_run("lead").get(f"/v1/agents/{lead.id}")) == "not_found"


def test_during_the_overlap_old_runs_go_on_and_new_ones_use_the_new_key(leastwise):
    old = leastwise.open_run("lead")
    signer = keys(leastwise, "rotate", "--overlap", "1h")["signer"]
    new = leastwise.open_run("lead")
    assert published(leastwise) == [signer, root_of(old)] == [root_of(new), root_of(old)]
    leastwise.restart()
    child = old.spawn("lead")
    assert opened(child, note(old, child))["from"] == old.id
    assert all(works(agent) and verifies(leastwise, agent) for agent in (old, child, new))


@pytest.mark.parametrize("overlap", ["0s", "1s"])
def test_after_the_overlap_the_old_keys_agents_are_refused(leastwise, overlap):
    old = leastwise.open_run("lead")
    assert works(old)
    signer = keys(leastwise, "rotate", "--overlap", overlap)["signer"]
    wait_for(lambda: published(leastwise) == [signer])
    assert (code(try_call(old)), verifies(leastwise, old)) == ("revoked", False)
    assert works(leastwise.open_run("lead"))


def test_revoking_a_key_voids_its_chains_and_no_others(leastwise):
    old = leastwise.open_run("lead")
    child = old.spawn("lead")
    letter = note(old, child)
    keys(leastwise, "rotate")
    new = leastwise.open_run("lead")
    assert works(child)
    keys(leastwise, "revoke", root_of(old))

    tries = [try_call(child), try_spawn(old, "lead"), try_open(child, letter), old.get("/v1/inbox")]
    assert {code(each) for each in tries} == {"revoked"}
    assert (described(child)["status"], verifies(leastwise, child)) == ("revoked", False)
    assert (works(new), published(leastwise)) == (True, [root_of(new)])
    leastwise.restart()
    assert (works(child), works(new)) == (False, True)


def test_revoking_the_signing_key_puts_a_new_one_in_its_place(leastwise):
    old = leastwise.open_run("lead")
    signer = keys(leastwise, "revoke", root_of(old))["signer"]
    new = leastwise.open_run("lead")
    assert (works(old), works(new), root_of(new)) == (False, True, signer)


def test_a_revocation_reaches_an_agent_on_stdio(install):
    leastwise = install(POLICY)
    client = leastwise.stdio("lead")
    assert client.call("leastwise_spawn", role="lead").ok
    keys(leastwise, "revoke", keys(leastwise)["keys"][0]["kid"])
    assert client.call("leastwise_spawn", role="lead").refused("revoked")


def test_changes_of_keys_are_recorded_and_the_record_still_verifies(leastwise):
    first = root_of(leastwise.open_run("lead"))
    second = keys(leastwise, "rotate")["signer"]
    keys(leastwise, "revoke", first)
    leastwise.open_run("lead")
    leastwise.stop()
    changes = [
        (r.get("signer"), r.get("revoked")) for r in leastwise.records() if r["kind"] == "keys"
    ]
    assert changes == [(second, None), (None, first)]
    assert leastwise.cli("audit", "verify").returncode == 0


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("source", [["--file"], ["--command", "cat"]], ids=["file", "command"])
def test_a_key_from_a_vault_signs_and_stays_in_the_vault(install, tmp_path, source, first):
    leastwise, pem = install(POLICY), tmp_path / "root.pem"
    public = make_key(pem)
    if not first:
        leastwise.start()
    signer = keys(leastwise, "rotate", *source, pem)["signer"]
    if first:
        leastwise.start()
    agent = leastwise.open_run("lead")
    assert (root_of(agent), published(leastwise, "x")[0]) == (signer, public)
    assert len(published(leastwise)) == (1 if first else 2)

    leastwise.stop()
    away = pem.rename(tmp_path / "away.pem")
    assert leastwise.cli("serve", "--listen", "127.0.0.1:0").returncode == 2
    away.rename(pem)
    leastwise.start()
    assert works(agent.spawn("lead"))


def test_a_vault_that_gives_another_key_is_not_trusted(install, tmp_path):
    leastwise, pem = install(POLICY), tmp_path / "root.pem"
    make_key(pem)
    keys(leastwise, "rotate", "--file", pem)
    public = make_key(pem)
    refused = leastwise.cli("serve", "--listen", "127.0.0.1:0")
    assert (refused.returncode, "another key" in refused.stderr) == (2, True)
    keys(leastwise, "rotate", "--file", pem)
    assert published(leastwise.start(), "x")[0] == public


def test_a_revoked_vault_key_needs_a_successor_and_cannot_come_back(leastwise, tmp_path):
    old, new = tmp_path / "old.pem", tmp_path / "new.pem"
    make_key(old)
    make_key(new)
    signer = keys(leastwise, "rotate", "--file", old)["signer"]
    assert leastwise.cli("keys", "revoke", signer).returncode == 2
    keys(leastwise, "revoke", signer, "--file", new)
    assert leastwise.cli("keys", "rotate", "--file", old).returncode == 2
    assert signer not in published(leastwise)


def test_a_change_that_cannot_be_made_changes_nothing(leastwise, tmp_path):
    before = jwks(leastwise)
    for words in (
        ["revoke", "unknown"],
        ["rotate", "--overlap", "soon"],
        ["rotate", "--file", tmp_path / "missing.pem"],
        ["rotate", "--file", leastwise.policy],
        ["rotate", "--command", "false"],
    ):
        assert leastwise.cli("keys", *words).returncode == 2, words
    assert jwks(leastwise) == before


def test_a_vault_that_hangs_is_given_up_on(leastwise):
    words = leastwise.command("keys", "rotate", "--command", "sleep", "600")
    done = subprocess.run(words, capture_output=True, text=True, timeout=300)
    assert done.returncode == 2 and "timed out" in done.stderr


def test_while_the_key_file_is_unreadable_nothing_is_allowed(leastwise):
    agent, file = leastwise.open_run("lead"), leastwise.state / "keys.json"
    good = file.read_text()
    file.write_text(good[:20])
    assert try_call(agent).json()["code"] == "store_unavailable"
    file.write_text(good)
    wait_for(lambda: works(agent))


@pytest.mark.parametrize("restart", [True, False])
def test_a_key_file_is_out_of_every_agents_reach(serve, tmp_path, restart):
    pem = tmp_path / "root.pem"
    make_key(pem)
    leastwise = serve(APP + role("lead", rule("app.open", args={"file": {"under": tmp_path}})))
    agent = leastwise.open_run("lead")
    assert outcome(agent, "app.open", file=str(pem)) == "allow"
    keys(leastwise, "rotate", "--file", pem)
    if restart:
        leastwise.restart()
    assert outcome(agent, "app.open", file=str(tmp_path / "other")) == "allow"
    assert outcome(agent, "app.open", file=str(pem)) == "protected_path"
