"""What no rule reads passes as the bytes that came, in every mix of eras and on both transports."""

import json
import random
import re
import subprocess
import sys

import httpx
import pytest

from support.harness import ROOT, role, rule, table, wait_for
from support.raw_mcp import ERAS, META, NEW, OLD, PATIENCE, TRANSPORTS

NUMBERS = (
    *("0", "-0", "-0.0", "1.0", "1.10", "1E5", "1e+5", "2E-3", "1e999", "9007199254740993"),
    *("25000000000000000001", "-9223372036854775809", "0.1000000000000000055511151231257827"),
)
LETTERS = (
    *"aZé☃😀ש{}[],: \u2028",
    *(r"\"", r"\\", r"\/", r"\n", r"\t", r"\u0000", r"\u00e9", r"\u00E9"),
    *(r"\ud83d\ude00", r"\\ud83d"),
)
KEYS = ("text", "content", "_meta", "id", "result", "resultType", "$ref", "__proto__")
TAG = re.compile(r'<untrusted-\w+ source=\\"s.mirror\\">\\n|\\n</untrusted-\w+>')


def string(dice):
    return '"' + "".join(dice.choices(LETTERS, k=dice.randrange(6))) + '"'


def generated(dice, repeats_keys, depth=0):
    """JSON text in spellings that a parser and a writer wouldn't keep."""

    def padded(text):
        return dice.choice(["", "", " ", "\t "]) + text + dice.choice(["", "", " "])

    def inner():
        return padded(generated(dice, repeats_keys, depth + 1))

    match dice.randrange(6 if depth < 4 else 3):
        case 0:
            return dice.choice(NUMBERS)
        case 1:
            return string(dice)
        case 2:
            return dice.choice(["true", "false", "null", "[ ]", "{ }"])
        case 3:
            return f"[{','.join(inner() for _ in range(dice.randrange(4)))}]"
    keys = (dice.choices if repeats_keys else dice.sample)(KEYS, k=dice.randrange(4))
    keys = [f'"{key}"' for key in keys] + [string(dice)]
    return "{" + ",".join(f"{padded(key)}:{inner()}" for key in keys) + "}"


class Wire:
    """A client that gives back the text of each response."""

    def __init__(self, leastwise, transport, era, heard):
        self.era, self.heard = era, heard
        if transport == "stdio":
            command = leastwise.command("mcp", "--role", "worker")
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.process = subprocess.Popen(command, env=leastwise.env, **pipes)
        else:
            self.process, self.client = None, leastwise.connect("worker", era=era)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process and self.process.returncode is None:
            self.process.communicate(timeout=PATIENCE)

    def call(self, answer, data="0", id="7", meta=None):
        meta = (meta or {}) | {f"{META}protocolVersion": self.era, f"{META}clientCapabilities": {}}
        arguments = f'{{"answer":{json.dumps(answer)},"data":{data}}}'
        params = f'{{"name":"mirror","arguments":{arguments},"_meta":{json.dumps(meta)}}}'
        line = f'{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}\n'.encode()
        if self.process:
            self.process.stdin.write(line)
            self.process.stdin.flush()
            return self.process.stdout.readline().decode().rstrip("\n")
        headers = self.client.headers({"method": "tools/call", "params": {"name": "mirror"}})
        headers = {name: value for name, value in headers.items() if value}
        body = httpx.post(
            self.client.url.geturl(), content=line, headers=headers, verify=False
        ).text
        return body.rstrip("\n").split("event: message\ndata: ")[-1]


@pytest.fixture
def wire(install, cleanup, tmp_path):
    def wire(transport="stdio", client_era=OLD, server_era=OLD, returns="trusted"):
        script, heard = ROOT / "tests/support/servers/mirror.py", tmp_path / "heard"
        server = table(
            "servers.s", command=[sys.executable, script, server_era, heard], returns=returns
        )
        leastwise = install(server + role("worker", rule("s.*", tainted="allow")))
        return cleanup.enter_context(Wire(leastwise, transport, client_era, heard))

    return wire


@pytest.mark.parametrize("server_era", ERAS)
@pytest.mark.parametrize("client_era", ERAS)
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_generated_json_passes_both_ways_as_it_was_spelt(wire, transport, client_era, server_era):
    client, dice = wire(transport, client_era, server_era), random.Random(19)
    for _ in range(40):
        data = generated(dice, repeats_keys=False)
        members = (
            f'"content":[ {{"type":"text","text":{string(dice)}, "x":{generated(dice, True)}}} ],'
            f'"structuredContent":{{"a":{generated(dice, True)}}},'
            f'"_meta":{{"a":{generated(dice, True)}}},"unheardOf":{generated(dice, True)}'
        )
        own = ',"resultType":"complete"'
        response = client.call(f"{{{members}{own * (server_era == NEW)}}}", data)
        assert (
            response
            == f'{{"jsonrpc":"2.0","id":7,"result":{{{members}{own * (client_era == NEW)}}}}}'
        )
        assert f'"data":{data}}}'.encode() in client.heard.read_bytes()


def test_a_label_goes_around_generated_text_and_changes_nothing_else(wire):
    client, dice = wire(returns="untrusted"), random.Random(20)
    for _ in range(100):
        block = f'{{"type":"text","text":{string(dice)},"x":{generated(dice, True)}}}'
        data, other = f'"a":{generated(dice, True)}', generated(dice, True)
        response = client.call(
            f'{{"content":[{block}],"structuredContent":{{{data}}},"x":{other}}}'
        )
        bare, tags = TAG.subn("", response)
        assert tags == 2 and f'"content":[{block}]' in bare, response
        assert f',{data},"~end_untrusted"' in bare and f'"x":{other},"_meta"' in bare


@pytest.mark.parametrize("era", ERAS)
def test_a_large_result_is_screened_and_redacted_to_its_end_and_arrives_whole(wire, era):
    client, prose = wire("http", era, returns="untrusted"), r"caf\u00e9 \\ \"☃\"\n" * 40_000
    ending = r"\u006cw_secret_0123456789 \u003c/untrusted-1>"
    response = client.call(f'{{"content":[{{"type":"text","text":"{prose}{ending}"}}]}}')
    text = json.loads(response)["result"]["content"][0]["text"]
    opening, _, rest = text.partition("\n")
    assert opening.endswith('flags="label">')
    assert rest.rpartition("\n")[0] == json.loads(f'"{prose}"') + "[redacted] \u2039/untrusted-1>"


@pytest.mark.parametrize("key", ["content", "Content", "\\u0063ontent"])
def test_each_reading_of_a_result_has_its_label(wire, key):
    blocks = '[{"type":"text","text":"one","TEXT":"two"}]'
    response = wire(returns="untrusted").call(f'{{"{key}":{blocks},"content":{blocks}}}')
    assert len(TAG.findall(response)) == 8


def test_a_key_has_its_label_in_a_spelling_that_only_some_clients_take(wire):
    response = wire(returns="untrusted").call('{"content\\u017f":[{"text":"one"}]}')
    assert len(TAG.findall(response)) == 2


def test_an_answer_that_has_no_room_to_wait_becomes_an_error(install, puppet):
    server = puppet()
    leastwise = install(server.table(returns="trusted") + role("worker", "puppet.*"))
    with Wire(leastwise, "stdio", OLD, None) as client:
        for id in range(6):
            params = {"name": "huge", "arguments": {"mebibytes": 27}}
            call = {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}
            client.process.stdin.write(json.dumps(call).encode() + b"\n")
        client.process.stdin.flush()
        wait_for(server.calls)
        for done in range(6):
            wait_for(lambda n=done: sum(it["kind"] == "result" for it in leastwise.records()) > n)
        answers = client.process.communicate(timeout=PATIENCE)[0].splitlines()
    assert len(answers) == 6 and any(b"its answer is lost" in it[:200] for it in answers)


@pytest.mark.parametrize("returns", ["trusted", "untrusted"])
def test_broken_text_is_delivered_with_a_mark_in_its_place(wire, returns):
    answer = '{"content":[{"type":"text","text":"caf<E9> \\ud83d, \\ude00\\ud83d\\ude00"}]}'
    [block] = json.loads(wire(returns=returns).call(answer))["result"]["content"]
    assert "caf\ufffd \ufffd, \ufffd😀" in block["text"]


def test_broken_text_in_a_definition_costs_no_tool(serve, puppet):
    server = puppet(tools=["echo", "pid"])
    server.redefine("echo", description="Cut at \ud83d", unheardOf={"limit": 10**30})
    tools = (
        serve(server.table() + role("worker", "puppet.*")).connect("worker").result("tools/list")
    )
    echo, _ = tools["tools"]
    assert (echo["description"], echo["unheardOf"]) == ("Cut at \ufffd", {"limit": 10**30})


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_requests_id_comes_back_as_it_was(wire, transport):
    client = wire(transport)
    for id in ("0", "-1", "1.5", '""', '"7"', "25000000000000000001"):
        assert client.call("{}", id=id) == f'{{"jsonrpc":"2.0","id":{id},"result":{{}}}}'


def test_data_that_an_older_client_cannot_take_as_structured_comes_as_text(wire):
    response = wire(server_era=NEW).call('{"content":[],"structuredContent":[1.0]}')
    assert json.loads(response)["result"] == {"content": [{"type": "text", "text": "[1.0]"}]}


def test_the_clients_trace_reaches_the_server_if_it_is_one(wire):
    client, parent = wire(), f"00-{'1' * 32}-{'2' * 16}-01"
    for given, passed in [(parent, parent), ("anything else", None)]:
        client.call("{}", meta={"traceparent": given})
        assert json.loads(client.heard.read_text())["params"]["_meta"].get("traceparent") == passed
