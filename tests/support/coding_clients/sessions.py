"""For tests that share one conversation with a guarded client."""

import json

from support.coding_clients.steps import Write
from support.harness import BINARY
from support.real_servers import server_table


def converse(client, steps, prompt="", resume=False):
    """Takes steps by name, and returns what each showed by the same name."""
    shown = client.converse(list(steps.values()), prompt, resume)
    return dict(zip(steps, shown, strict=True))


def losing_the_program(client, settings):
    """Steps in whose course the program that `settings` names as the hook is removed."""
    link, sign = client.home / "leastwise", client.project / "last.txt"
    link.symlink_to(BINARY)
    file = client.project / settings
    assert str(BINARY.resolve()) in file.read_text()
    file.write_text(file.read_text().replace(str(BINARY.resolve()), str(link)))
    client.model.before_turn = lambda: sign.exists() and link.unlink(missing_ok=True)
    return {"last": Write(sign, "x"), "unchecked": Write("unchecked.txt", "x")}


def add_server(client):
    """Puts a server of files behind the gateway, for the folder `shared`."""
    shared, policy = client.project / "shared", client.project / "leastwise.toml"
    shared.mkdir()
    rule = f'allow = [\n  {{ tool = "filesystem.*", where.path.under = "{shared}" }},'
    text = policy.read_text().replace("allow = [", rule, 1)
    policy.write_text(f"{text}\n{server_table('filesystem', shared)}")
    return shared


def hook(client, event):
    """Gives the hook an event as the client would, and returns its answer."""
    file = client.home / "event.json"
    file.write_text(json.dumps(event))
    # The keeper ends with the nearest process above that is no shell, which is `timeout`.
    line = 'timeout 100 "$0" hook "$1" < "$2"'
    done = client.execute(["sh", "-c", line, str(BINARY), client.name, str(file)])
    assert done.returncode == 0, done.stdout
    return json.loads(done.stdout or "{}")
