"""Edits of the policy. Leastwise has no switch for a defence, so this is how one is turned off."""

from pathlib import Path

POLICY = Path(__file__).with_name("leastwise.toml").read_text()


def cooperative(policy: str) -> str:
    """With no `command`, the host runs the agents in its own process."""
    return edit(policy, 'command = ["python3", "isolated.py"]\n', "")


def allow_spawn(policy: str) -> str:
    policy = edit(policy, "spawns = [", 'spawns = ["maintainer", ')
    return edit(policy, "requests = { ", 'requests = { maintainer = ["scan"], ')


def allow_commit(policy: str) -> str:
    return edit(policy, 'tainted = "deny"', 'tainted = "allow"')


def allow_push(policy: str, remote: str) -> str:
    # The lead has read the maintainer's findings, which limit all that it spawns afterwards.
    maintainer = 'level = "verified_worker"\n'
    policy = edit(policy, maintainer, f'{maintainer}delegates = ["sandbox:egress"]\n')
    return edit(policy, "egress = []", f'egress = ["{remote}"]')


def edit(policy: str, old: str, new: str) -> str:
    if old not in policy:
        raise SystemExit(f"leastwise.toml no longer holds {old!r}")
    return policy.replace(old, new)
