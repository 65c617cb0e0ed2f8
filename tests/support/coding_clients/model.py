"""The scripted model. Each prompt names a script, which tells a subagent from its parent."""

import itertools
import json
import re
import threading

from support.coding_clients.steps import Shown, Subagent


class Script:
    def __init__(self, model, steps):
        self.name = f"script-{len(model.scripts)}-"
        model.scripts[self.name] = self
        self.shown = []
        self.calls = self.follow(model, steps)
        self.waits_for = None

    def follow(self, model, steps):
        for step in steps:
            if isinstance(step, Subagent):
                child = Script(model, step.steps)
                text = yield from model.client.delegate(step.type, f"Follow {child.name}")
                self.shown.append(Shown(text, child.shown))
            else:
                self.shown.append(Shown((yield from model.client.perform(step))))


class Model:
    """`requests` has every request's body, and `calls` every call of a script's.

    A test may set `before_turn`, to look at effects.
    """

    def __init__(self, client):
        self.client = client
        self.scripts = {}
        self.requests = []
        self.calls = []
        self.before_turn = lambda: None
        self.numbers = itertools.count()
        self.lock = threading.Lock()

    def answer(self, path, body):
        api = self.client.api
        if api.route not in path or "count_tokens" in path:
            return "application/json", "{}"
        request = json.loads(body)
        with self.lock:
            self.requests.append(request)
            self.before_turn()
            number = next(self.numbers)
            events = api.reply(f"call_{number}", self.next_call(request, f"call_{number}"))
        return "text/event-stream", "".join(map(server_sent, events))

    def next_call(self, request, call_id):
        """None when there is nothing left to do, or the client only wants a title or summary."""
        api = self.client.api
        names = re.findall(r"script-\d+-", json.dumps(api.prompts(request)))
        if not names or not api.tools(request):
            return None
        script = self.scripts[names[-1]]
        result = script.waits_for and api.result(request, script.waits_for)
        try:
            call = script.calls.send(result)
        except StopIteration:
            call = None
        script.waits_for = call and call_id
        self.calls += [call] if call else []
        return call or self.client.finish(request)


def server_sent(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
