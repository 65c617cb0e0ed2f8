"""Giving a running runtime a new policy."""

import signal

from support.harness import wait_for

REFUSED = "the old policy stays in force"


def reload(leastwise, policy):
    """Whether the new policy took effect."""

    def counts():
        return leastwise.stderr.count("reloaded "), leastwise.stderr.count(REFUSED)

    before = counts()
    leastwise.policy.unlink() if policy is None else leastwise.write_policy(policy)
    for process in leastwise.processes:
        process.send_signal(signal.SIGHUP)
    wait_for(lambda: sum(counts()) >= sum(before) + len(leastwise.processes))
    return counts()[0] > before[0]
