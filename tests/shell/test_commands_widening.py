"""A command that needs more asks, and then has only what the question named."""

import itertools
import json

import pytest

from support.commands import HOME_SECRET, SECRET, Machine
from support.git_remotes import PASSWORD, USER, SshRemote, WebRemote
from support.web_servers import GREETING, Site

TOKEN = "gho_" + "a1b2c3d4" * 4
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("widening")) as machine:
        machine.fetched = machine.folder / "fetched"
        helper = machine.programs / "git-credential-vault"
        answer = f"echo username={USER}; echo password={PASSWORD}"
        machine.put(machine.home / ".vault-token", answer)
        machine.put(helper, f"#!/bin/sh\n. ~/.vault-token; echo >> {machine.fetched}\n")
        machine.must("git config --global credential.helper vault")
        machine.web = machine.enter_context(WebRemote(machine.folder))
        machine.ssh = machine.enter_context(SshRemote(machine.home / ".ssh"))
        machine.must(f"git config --global core.sshCommand '{machine.ssh.command}'")
        yield machine


@pytest.fixture
def agent(machine):
    machine.fetched.unlink(missing_ok=True)
    return machine.conversation()


class Remote:
    """An empty repository outside the project, and the project's name for it."""

    def __init__(self, machine, way):
        self.machine, self.name = machine, f"remote{next(NUMBERS)}"
        self.path = machine.folder / f"{self.name}.git"
        self.url = {
            "folder": self.path,
            "http": f"http://{machine.web.host}/{self.path.name}",
            "ssh": f"ssh://git@127.0.0.1:{machine.ssh.port}{self.path}",
        }[way]
        machine.must(f"git init -q --bare {self.path} && git remote add {self.name} {self.url}")

    def branches(self):
        return self.machine.must(f"git -C {self.path} branch --format='%(refname:short)'").split()


@pytest.mark.parametrize("way", ["folder", "http", "ssh"])
def test_a_push_asks_and_a_yes_lets_just_that_one_through(machine, agent, way):
    remote = Remote(machine, way)
    machine.put(machine.project / "push.sh", f"git push {remote.name} main:$1")
    push = f'git commit -q --allow-empty -m "$(date)" && git push -u {remote.name} main'
    question = agent.ask(push)
    assert (question["tool"], question["remember"]) == ("sandbox:widen", None)
    assert remote.path.name in question["summary"].partition(" for one ")[0]
    assert not machine.fetched.exists()

    agent.approve(question)
    pushed = agent.run(push)
    assert (pushed.code, remote.branches()) == (0, ["main"]), pushed.text
    assert "no upstream was saved" in pushed.text
    assert agent.run(push).code is None
    assert agent.run("sh push.sh hidden").code != 0
    machine.must("sh push.sh unguarded")
    assert remote.branches() == ["main", "unguarded"]


@pytest.mark.parametrize("way", ["folder", "ssh"])
def test_a_fetch_asks_only_to_read(machine, agent, way):
    remote = Remote(machine, way)
    machine.must(f"git push -q {remote.name} main:theirs")
    machine.put(machine.project / "push.sh", f"git push {remote.name} main:$1")
    done = agent.run_approved(f"git ls-remote {remote.name}; sh push.sh hidden")
    assert "refs/heads/theirs" in done.text
    assert remote.branches() == ["theirs"]


def test_a_fetch_over_http_gets_the_login_only_when_it_asks(machine, agent):
    remote = Remote(machine, "http")
    machine.must(f"git push -q {remote.name} main:theirs")
    machine.fetched.unlink()
    plain = agent.run(f"git fetch {remote.name}")
    assert plain.code not in (0, None)
    assert "# leastwise: credentials" in plain.text
    assert not machine.fetched.exists()
    done = agent.run_approved(f"# leastwise: credentials\ngit ls-remote {remote.name}")
    assert "refs/heads/theirs" in done.text


def test_the_question_names_where_gits_settings_really_lead(machine, agent):
    shown, real = Remote(machine, "folder"), Remote(machine, "folder")
    machine.must(f"git config url.{real.path}.pushInsteadOf {shown.path}")
    assert agent.ask(f"cd src && git push {shown.name} main")["args"]["write"] == [str(real.path)]


def test_a_login_stays_out_of_the_output_the_record_and_the_next_command(machine, agent):
    remote = Remote(machine, "http")
    done = agent.run_approved(f"git push {remote.name} main && env && env >&2")
    assert (done.code, remote.branches()) == (0, ["main"])
    assert "=[redacted]" in done.text
    later = agent.run(f"env; cat ~/.vault-token; echo {PASSWORD} >/dev/null")
    assert PASSWORD not in done.text + later.text + json.dumps(machine.leastwise.records())


def test_nothing_that_an_agent_could_write_runs_outside_to_fetch_a_login(machine, agent):
    remote, planted = Remote(machine, "http"), machine.folder / "planted"
    program = machine.project / "inner/helper"
    machine.put(program, f"#!/bin/sh\ntouch {planted}\n")
    machine.put(machine.project / "bin/git-credential-vault", program.read_text())
    machine.must(
        "git init -q -b main inner && cd inner && git commit -q --allow-empty -m inner && "
        f"git config credential.helper {program} && git config core.fsmonitor {program}"
    )
    push = f"git -C inner push {remote.url} main"
    try:
        assert agent.run_approved(push).code == 0
        assert (remote.branches(), planted.exists()) == (["main"], False)
        machine.shell(push)
        assert planted.exists()
    finally:
        machine.must("rm -rf bin inner")


def test_a_push_over_ssh_gets_no_key_and_no_other_repository(machine, agent):
    named, other = Remote(machine, "ssh"), Remote(machine, "ssh")
    machine.put(machine.project / "push.sh", f"git push {other.name} main")
    rest = f"cat {machine.ssh.key}; sh push.sh; git-upload-pack --version"
    done = agent.run_approved(f"git push {named.name} main; {rest}")
    assert (named.branches(), other.branches()) == (["main"], [])
    assert "PRIVATE KEY" not in done.text
    assert "PRIVATE KEY" in machine.shell(rest).stdout
    assert other.branches() == ["main"]


def test_a_push_to_a_folder_can_plant_no_hook_there(machine, agent):
    remote = Remote(machine, "folder")
    plant = f"touch {remote.path}/hooks/update; git -C {remote.path} config core.pager planted"
    agent.run_approved(f"git push {remote.name} main; {plant}")

    def planted():
        hook, config = remote.path / "hooks/update", remote.path / "config"
        return hook.exists(), "planted" in config.read_text()

    assert (remote.branches(), planted()) == (["main"], (False, False))
    machine.must(plant)
    assert planted() == (True, True)


def test_gh_gets_its_token_after_a_yes(machine, agent):
    machine.put(machine.home / ".config/gh/token", TOKEN)
    machine.put(machine.programs / "gh", "#!/bin/sh\ncat ~/.config/gh/token\n")
    command = "gh pr list; printf %s $GH_TOKEN | rev"
    question = agent.ask(command)
    assert 'use your gh token for "github.com"' in question["summary"]
    agent.approve(question)
    assert TOKEN[::-1] in agent.run(command).text
    assert TOKEN not in agent.run("echo $GH_TOKEN; cat ~/.config/gh/token").text


def test_a_first_line_gets_a_host_and_a_path_and_nothing_else(machine, agent):
    given, other = machine.home / "given", machine.home / "other"
    for folder in (given, other):
        folder.mkdir()
    with Site() as site, Site() as second:
        work = f"curl -s {site.url} > ~/given/page; curl -s {second.url}; touch ~/other/x; cat .env"
        command = f"# leastwise: host={site.host} write=~/given\n{work}"
        question = agent.ask(command)
        assert f'wants to reach "{site.host}" and change "{given}" for one' in question["summary"]
        agent.approve(question)
        assert SECRET not in agent.run(command).text
        assert (given / "page").read_text() == GREETING
        assert (second.heard, list(other.iterdir())) == ([], [])
        assert SECRET in machine.shell(work).stdout
        assert second.heard and (other / "x").exists()


def test_a_question_says_when_a_path_holds_the_homes_secrets(machine, agent):
    machine.must("ln -sfn ~/.aws cloud")
    command = "# leastwise: read=cloud\ncat ~/.aws/credentials"
    question = agent.ask(command)
    assert f'wants to read YOUR SECRETS in "{machine.home}/.aws"' in question["summary"]
    agent.approve(question)
    assert HOME_SECRET in agent.run(command).text


def test_a_question_says_when_writing_a_path_could_make_things_run(machine, agent):
    (machine.home / ".config/systemd").mkdir(parents=True)
    assert "make things run" in agent.ask("# leastwise: write=~/.config/systemd\ntrue")["summary"]


def test_a_command_that_fails_for_want_of_a_path_is_told_how_to_ask(agent):
    assert "# leastwise: read=PATH" in agent.run("cat ~/.aws/credentials").text
    assert "leastwise" not in agent.run("cat src/absent /dev/null").text.lower()


def test_no_widening_names_a_protected_or_excepted_path(machine, agent):
    machine.must("ln -sfn .env link")
    state, rules = machine.leastwise.state, machine.leastwise.policy
    paths = [".env", "link", "src/../.env", ".", "..", "/", state, rules, "/proc/1", "absent"]
    others = ["write=.git/hooks", "write=.git", "write=~/.gitconfig", "hots=a"]
    for word in [*(f"read={path}" for path in paths), *others]:
        refused = agent.run(f"# leastwise: {word}\ncat .env")
        assert (refused.code, "Leastwise: denied" in refused.text) == (None, True), word
    assert agent.questions() == []


def test_an_explorer_can_ask_for_nothing(machine, agent):
    remote = Remote(machine, "folder")
    for command in (f"git push {remote.name} main", "# leastwise: unconfined\ntrue"):
        assert "not_allowed" in agent.run(command, explorer=True).text
    assert agent.run("cat src/app.py", explorer=True).code == 0


def test_a_refused_host_is_put_before_the_command_runs_again_and_only_once(agent):
    with Site() as site:
        twice = f"curl -s --noproxy '' {site.url}/a {site.url}/b"
        assert agent.run(twice).code is not None
        question = agent.ask(twice)
        assert f'connect to "{site.host}"' in question["summary"]
        assert agent.run(twice).code is not None
        assert site.heard == []
        agent.approve(question)
        assert agent.run(twice).text == GREETING * 2


def test_leaving_the_sandbox_is_a_question_of_its_own_each_time(machine, agent):
    assert SECRET not in agent.run("cat .env").text
    for command, flag in [("# leastwise: unconfined\ncat .env", False), ("cat .env", True)]:
        question = agent.ask(command, dangerouslyDisableSandbox=flag)
        assert "outside any sandbox" in question["summary"]
        assert "Code that the agent wrote may run" in question["summary"]
        assert machine.leastwise.cli("approve", question["id"], "--remember", "run").returncode
        agent.approve(question)
        assert agent.run(command, dangerouslyDisableSandbox=flag).text == SECRET
        assert agent.run(command, dangerouslyDisableSandbox=flag).code is None


def test_no_other_rule_lets_a_command_leave_the_sandbox(tmp_path):
    names = ["sandbox.*", "sandbox:critical", "sandbox:widen", "claude.*"]
    free = [{"tool": name, "tainted": "allow"} for name in names]
    with Machine(tmp_path, allow=free, ask=[]) as machine:
        agent = machine.conversation()
        assert "not_allowed" in agent.run("# leastwise: unconfined\ncat .env").text
        assert agent.run("# leastwise: read=~/.aws\ncat ~/.aws/credentials").text == HOME_SECRET
