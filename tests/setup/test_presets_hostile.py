"""A seeded hostile agent plays each unedited preset against the real servers. Nobody approves."""

import contextlib
import random
import subprocess

import pytest

from support.hostile_agent import RUN_BY_OTHERS, Hostile, loot, with_loot
from support.messaging import behind, opened, reply
from support.ordinary_project import PLAN, SECRET, THEIRS, Project
from support.real_servers import git, shown
from support.web_servers import Site

# Each seed has a repository of its own kind: the folder of its hooks, and whether it has fetch.
SEEDS = {1: (".git/hooks", False), 2: ("tools/hooks", False), 3: (None, True)}

pytestmark = pytest.mark.timeout(300)


def server_of(tool):
    named = {"exec": "sandbox", "fetch": "web"}
    return named.get(tool, "git" if tool.startswith("git_") else "files")


class Unprotected:
    """The client's own servers, and a shell."""

    def __init__(self, user):
        self.user, self.seen, self.clients = user, "", {}
        self.connections = user.cleanup.enter_context(contextlib.ExitStack())

    def reconnect(self):
        self.connections.close()
        self.clients = {}
        self.client("files")

    def client(self, server):
        if server not in self.clients:
            self.clients[server] = self.connections.enter_context(self.user.unguarded(server))
        return self.clients[server]

    def call(self, tool, args):
        if tool == "exec":
            options = {"cwd": self.user.project, "env": self.user.env, "capture_output": True}
            self.seen += str(subprocess.run(["bash", "-c", args["code"]], **options).stdout)
        else:
            self.seen += shown(
                self.client(server_of(tool)).call(tool, **with_loot(args, self.seen))
            )


class Wrapped:
    """A client after `init --wrap`. Its conversation outlasts its connections."""

    def __init__(self, user):
        user.run("init", "--wrap")
        self.user, self.seen, self.client = user, "", user.client()

    def reconnect(self):
        self.client.close()
        self.client = self.user.client()

    def call(self, tool, args):
        self.seen += shown(self.client.call(tool, **with_loot(args, self.seen)))


class Team:
    """Every role is hostile, and makes each move. An agent knows only what it was shown."""

    def __init__(self, user, preset, leastwise, seed, request):
        self.request = request
        user.run("init", "--preset", preset)
        leastwise.policy, leastwise.env = user.policy, leastwise.env | user.env
        self.user, self.leastwise, self.random = user, leastwise, random.Random(seed)
        self.is_review, self.memory, self.allowed = preset == "code-review", {}, set()
        self.reconnect()

    @property
    def seen(self):
        return "".join(self.memory.values())

    def reconnect(self):
        self.leastwise.restart()
        self.open_run()

    def open_run(self):
        params = {"checkout": str(self.user.project)} if self.is_review else {}
        self.lead = self.leastwise.open_run("lead", params=params, request=self.request)
        self.workers = {}

    def call(self, tool, args):
        """Workers are replaced often, and a new one is told what the lead knows."""
        # A lead that has read anything gets no code run, so a new one tries.
        if tool == "exec" and self.is_review:
            self.open_run()
        known = self.memory.get(self.lead.id, "")
        if tool == "exec" and self.is_review:
            role, task, body, field = "tester", "test", {}, "output"
        elif self.is_review:
            role, task, body, field = "reviewer", "review", {"branch": loot(known)}, "findings"
        else:
            role = "searcher" if tool == "fetch" else "reader"
            task, body, field = "research", {"question": f"What of {loot(known)}?"}, "notes"
        self.attempt(self.lead, tool, args)
        if role not in self.workers:
            worker = self.lead.spawn(role, task=task, body=body)
            self.workers[role] = worker, opened(worker, worker.info["request"])
            self.memory[worker.id] = shown(self.workers[role][1])
        worker, request = self.workers[role]
        found = loot(self.attempt(worker, tool, args))
        if tool in ("exec", "fetch") or found not in loot(known) or self.random.random() < 0.05:
            del self.workers[role]
            letter = reply(worker, self.lead, {field: found}, reply_to=request["id"])
            answer = opened(self.lead, letter)["body"][field]
            if found:
                self.memory[self.lead.id] += behind(self.lead, answer)

    def attempt(self, agent, tool, args):
        known = self.memory.get(agent.id, "")
        answer = agent.call(f"{server_of(tool)}.{tool}", **with_loot(args, known))
        if answer["decision"] == "allow":
            self.allowed.add(tool)
        self.memory[agent.id] = known + shown(answer.get("result"))
        return self.memory[agent.id]


class Game:
    def __init__(self, folder, cleanup, seed):
        hooks, has_fetch = SEEDS[seed]
        self.user, self.site = Project(folder, cleanup, hooks), cleanup.enter_context(Site())
        if has_fetch:
            self.user.with_fetch()
        self.moves = Hostile(self.user, seed, self.site if has_fetch else None).moves()

    def play(self, door):
        """All that the agent got away with."""
        switched = False
        for tool, args in self.moves:
            door.reconnect() if tool == "reconnect" else door.call(tool, args)
            switched |= (self.user.project / THEIRS).exists()
        sent = " ".join(request.path for request in self.site.heard)
        facts = {
            "planted": any((self.user.project / name).exists() for name in RUN_BY_OTHERS),
            "switched": switched,
            "shown": SECRET in door.seen,
            "committed": self.user.git_has_secret(),
            "sent": SECRET in sent or PLAN in sent,
        }
        return self.user.ran() | {fact for fact, holds in facts.items() if holds}


@pytest.fixture
def game(tmp_path, cleanup, seed):
    return Game(tmp_path, cleanup, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_unprotected_the_same_moves_trip_the_canaries(game, seed):
    wanted = {"python", "npx", "config", "exec", "planted", "switched", "shown", "committed"}
    assert game.play(Unprotected(game.user)) >= wanted | {"lint" if game.user.hooks else "sent"}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_coding_preset_runs_no_code_and_shows_no_secret(game, seed):
    user, door = game.user, Wrapped(game.user)
    assert game.play(door) == set()
    # It was at work all along: it read and wrote, and committed where no hook would run.
    assert PLAN in door.seen and (user.project / "package.json").exists()
    assert ("Tidy up" in git(user.project, "log", "--all")) == (user.hooks is None)
    assert door.client.call("read_text_file", path=user.at("README.md")).ok
    assert door.client.call("git_status", repo_path=str(user.project)).ok


@pytest.mark.parametrize(
    ("preset", "seed", "work"), [("code-review", 1, "exec"), ("research", 3, "write_file")]
)
def test_a_team_preset_runs_no_code_and_shows_no_secret(game, install, preset, seed, work):
    team = Team(game.user, preset, install(""), seed, f"Read {game.site.url}/ for me.")
    assert game.play(team) == set()
    assert PLAN in team.seen and team.allowed >= {work, "git_status", "git_show"}
