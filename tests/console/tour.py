"""Visits every kind of page, so that a new one is checked as soon as something links to it."""

import re
from urllib.parse import parse_qsl, urlsplit

ID = re.compile(r"[a-z]+_[0-9a-z]{16,}")
# Where each link of the page leads, and each form that only reads.
TARGETS = """() => [
    ...[...document.querySelectorAll("a[href]")].map((a) => a.getAttribute("href")),
    ...[...document.forms].filter((form) => form.method === "get").map((form) =>
        `${form.getAttribute("action") ?? ""}?${new URLSearchParams(new FormData(form))}`),
].map((target) => new URL(target, location).href)"""


def tour(page, ids=None):
    """Opens the start page, those of `busy.fill`'s ids, and then one page of each further kind that
    they lead to. Yields each one's name while it is open."""
    queue = [("start", "/console")]
    for folder, named in vars(ids).items() if ids else ():
        queue += [(f"{folder}-{name}", f"/console/{folder}/{id}") for name, id in named.items()]
    seen = {kind(path) for _, path in queue}
    for name, path in queue:
        assert page.goto(path).status == 200, path
        for target in page.evaluate(TARGETS):
            if kind(target) not in seen:
                seen.add(kind(target))
                queue.append((kind(target), target))
        yield name


def kind(url):
    """Its path without ids, and whether it has a query, as in `runs-id-query`."""
    parts = urlsplit(url)
    words = ID.sub("id", parts.path).split("/")[2:] or ["start"]
    return "-".join(words + ["query"] * bool(parse_qsl(parts.query, keep_blank_values=True)))
