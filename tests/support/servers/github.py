"""The puppet with GitHub's tools. It builds URLs as the real server does, and sends each request to
the loopback port in FOLDER/port. A tool with no route stands for a GraphQL one.
"""

import http.client
import json
import tomllib
from pathlib import Path
from urllib.parse import quote, urljoin, urlsplit

import puppet
from github_routes import ROUTES, fill

PROFILE = tomllib.loads((Path(__file__).parents[3] / "profiles/github.toml").read_text())["tools"]


def request(call, **arguments):
    tool = call.params["name"]
    route = ROUTES.get(f"{tool} {arguments.get('method')}") or ROUTES.get(tool, "POST graphql")
    verb, relative = fill(route, arguments)
    # As in Go: dot segments are resolved, escapes are kept, and the fragment is never sent.
    url = urlsplit(urljoin("/", relative))
    target = quote(url.path, safe="/%") + (f"?{quote(url.query)}" if url.query else "")
    api = http.client.HTTPConnection("127.0.0.1", int((puppet.FOLDER / "port").read_text()))
    api.request(verb, target, json.dumps(arguments))
    with api.getresponse() as response:
        return response.read().decode()


def definitions():
    def schema(tool):
        named = (n for key in ("targets", "kinds", "content", "other") for n in tool.get(key, []))
        return {"type": "object", "properties": {name.split("[")[0]: {} for name in named}}

    return [{"name": name, "inputSchema": schema(tool)} for name, tool in PROFILE.items()]


puppet.TOOLS |= dict.fromkeys(PROFILE, request)
puppet.definitions = definitions
puppet.serve_stdio()
