"""Twenty servers that people use list and answer the same through an allow-all policy."""

import json
import re
import shutil

import pytest

from support.harness import role
from support.pages import FETCH_FROM_LOOPBACK
from support.popular_servers import COMMANDS, Popular
from support.real_servers import repository
from support.stand_in import StandIn

TEXT = 'é ☃ 😀 "quoted" \\ <b>\ttab\nline'
PAGE = "0123456789abcdef0123456789abcdef"
TAG = re.compile(r'<untrusted-(\w+) source="[^"]*"[^>]*>\n(.*)\n</untrusted-\1>', re.DOTALL)
MEMBERS = ("!untrusted", "~end_untrusted", "leastwise/untrusted")
NOTE = "(The attachments and structured data of this result are untrusted.)"


def calls(name, folder, api):
    """Each is a tool, its arguments, and some text of its answer. A server that can do nothing
    offline is given calls that it refuses by itself."""
    here, entity = str(folder), {"name": "Zoë", "entityType": "person", "observations": [TEXT]}
    thought = {"thought": TEXT, "thoughtNumber": 1, "totalThoughts": 2, "nextThoughtNeeded": True}
    sheet = {"path": f"{here}/book.xlsx", "sheet": "Data"}
    zones = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Kathmandu"}
    return {
        "aws-documentation": [("read_documentation", {"url": f"{api}/page"}, "supported domains")],
        "brave-search": [("brave_web_search", {"query": "a", "count": -1}, "count")],
        "chrome-devtools": [("resize_page", {"width": "wide"}, "width")],
        "context7": [
            ("resolve-library-id", {"libraryName": "left-pad", "query": TEXT}, "/acme/pad"),
            ("query-docs", {"libraryId": "/acme/pad", "query": "how"}, "Pad a string"),
        ],
        "duckduckgo": [("expand_link", {"token": "ref://unknown"}, "ref://unknown")],
        "eslint": [("lint-files", {"filePaths": [f"{here}/app.js"]}, "no-unused-vars")],
        "everything": [
            ("echo", {"message": TEXT}, "quoted"),
            ("get-sum", {"a": 0.1, "b": 1e21}, "1e+21"),
            ("get-tiny-image", {}, "image/png"),
            ("get-structured-content", {"location": "Chicago"}, "humidity"),
            ("get-annotated-message", {"messageType": "error", "includeImage": True}, "priority"),
            ("get-resource-links", {"count": 2}, "resource_link"),
        ],
        "excel": [
            ("create_workbook", {"path": sheet["path"], "sheets": ["Data"]}, "book.xlsx"),
            ("write_range", {**sheet, "at": "A1", "rows": [[TEXT, 1.10, None, True]]}, "A1"),
            ("read_range", sheet, "quoted"),
        ],
        "fetch": [("fetch", {"url": f"{api}/page", "raw": True}, "Welcome")],
        "filesystem": [
            ("write_file", {"path": f"{here}/note", "content": TEXT}, "note"),
            ("read_text_file", {"path": f"{here}/note"}, "quoted"),
            ("read_media_file", {"path": f"{here}/note"}, "octet-stream"),
            ("read_text_file", {"path": f"{here}/missing"}, "ENOENT"),
        ],
        "git": [
            ("git_add", {"repo_path": here, "files": ["app.js"]}, "staged"),
            ("git_diff_staged", {"repo_path": here}, "unused"),
            ("git_show", {"repo_path": here, "revision": "missing"}, "missing"),
        ],
        "github": [("get_issue", {"owner": "acme"}, "Invalid input")],
        "memory": [
            ("create_entities", {"entities": [entity]}, "quoted"),
            ("read_graph", {}, "quoted"),
            ("add_observations", {"observations": [{"entityName": "?", "contents": []}]}, "found"),
        ],
        "notion": [("API-retrieve-a-page", {"page_id": PAGE}, "quoted")],
        "playwright": [
            ("browser_evaluate", {"function": "() => [0.1 + 0.2, 'é']"}, "0.30000000000000004"),
            ("browser_click", {"target": "#missing"}, "#missing"),
        ],
        "postgres": [
            ("query", {"sql": "SELECT 9007199254740993 AS n, '☃' AS s"}, "9007199254740993"),
            ("query", {"sql": "SELECT * FROM missing"}, "does not exist"),
        ],
        "sequential-thinking": [("sequentialthinking", thought, "thoughtHistoryLength")],
        "slack": [("slack_get_channel_history", {"channel_id": "C1", "limit": 2}, "quoted")],
        "tavily": [("tavily_search", {"query": "a"}, "ECONNREFUSED 127.0.0.1:9")],
        "time": [
            ("convert_time", zones, "17:45"),
            ("get_current_time", {"timezone": "Nowhere"}, "Nowhere"),
        ],
    }[name]


@pytest.fixture(scope="module")
def api():
    with StandIn() as api:
        api.answers = {
            "/page": "<p>Welcome</p>",
            "/v2/libs/search": {"results": [{"id": "/acme/pad", "title": "Pad"}]},
            "/v2/context": "Pad a string with `pad()`.",
            f"/v1/pages/{PAGE}": {"object": "page", "title": TEXT},
            "/api/conversations.history": {"ok": True, "messages": [{"text": TEXT}]},
        }
        yield api.url


def unlabelled(value):
    """Without the tags around text, the members that hold tags, and the mark in `_meta`."""
    if isinstance(value, str):
        return found[2] if (found := TAG.fullmatch(value)) else value
    if isinstance(value, list):
        return [unlabelled(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {key: unlabelled(item) for key, item in value.items() if key not in MEMBERS}
    # What held nothing but those goes with them.
    return {key: item for key, item in kept.items() if item != {} or value[key] == {}}


def without_notes(reply, direct):
    """Without the labelled note beside attachments, and the copy of a result that has no text."""
    if content := reply.get("result", {}).get("content"):
        count = len(direct["result"]["content"])
        for block in content[count:]:
            text = TAG.fullmatch(block["text"])[2]
            assert text == NOTE or json.loads(text) == direct["result"]["structuredContent"]
        del content[count:]
    return reply


def differences(one, other, at=""):
    """Unlike `==`, it tells 1 from 1.0 and from true."""
    if isinstance(one, list) and isinstance(other, list):
        one, other = dict(enumerate(one)), dict(enumerate(other))
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return [] if repr(one) == repr(other) else [f"{at}: {one!r} became {other!r}"]
    pairs = ((key, one.get(key, ...), other.get(key, ...)) for key in one | other)
    return [line for key, *pair in pairs for line in differences(*pair, f"{at}/{key}")]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_server_lists_and_answers_the_same(name, install, api, tmp_path, request):
    folder = tmp_path / "work"
    words = FETCH_FROM_LOOPBACK if name == "fetch" else ()
    words = [request.getfixturevalue("postgres").url] if name == "postgres" else words
    script = calls(name, folder, api)

    def play(connect):
        shutil.rmtree(folder, ignore_errors=True)
        (repository(folder) / "app.js").write_text("const unused = 1;\n")
        settings = 'export default [{ rules: { "no-unused-vars": "error" } }];'
        (folder / "eslint.config.mjs").write_text(settings)
        with connect(Popular(name, folder, *words, api=api)) as client:
            replies = [client.request("tools/list")]
            replies += [client.call(tool, **args) for tool, args, _ in script]
        return [{key: part for key, part in reply.items() if key != "id"} for reply in replies]

    def through(**keys):
        allow_all = role("agent", f"{name}.*")
        return play(lambda server: install(server.table(**keys) + allow_all).stdio("agent"))

    direct = play(Popular.direct)
    assert direct[0]["result"]["tools"]
    for (_, _, expected), answer in zip(script, direct[1:], strict=True):
        assert expected in json.dumps(answer)
    assert differences(direct, through(returns="trusted")) == []
    labelled = through()
    assert all("<untrusted-" in json.dumps(answer) for answer in labelled[1:])
    assert differences(direct, unlabelled([*map(without_notes, labelled, direct)])) == []
