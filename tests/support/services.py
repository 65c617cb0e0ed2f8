"""Asking a role that is a service, and playing the agent that serves the request."""

import re

from support.harness import Agent

# The public key of RFC 8037's example.
KEY = "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"


def with_keys(policy):
    """An example's policy, with a key wherever the example puts one in as it runs."""
    return re.sub(r'(?<=service\.key = ")\$\{\w+\}', KEY, policy)


def ask_service(sender, role, task):
    """The fresh agent, with the request opened, or None if the request was refused."""
    host = sender.leastwise.host

    def agents():
        return {agent["id"] for agent in host.get(f"/v1/runs/{sender.run}").json()["agents"]}

    before = agents()
    sent = sender.post("/v1/messages", {"to": role, "kind": "request", "task": task, "body": {}})
    if not sent.is_success:
        return None
    [fresh] = agents() - before
    claimed = host.request("POST", f"/v1/agents/{fresh}/credential")
    assert claimed.status_code == 200, claimed.text
    claimed.status_code = 201  # As if from a spawn, which is what `Agent` takes.
    agent = Agent(sender.leastwise, claimed)
    assert agent.post("/v1/messages/open", {"envelope": sent.json()["envelope"]}).is_success
    return agent
