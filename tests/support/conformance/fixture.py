"""An MCP server that serves the official conformance suite's server scenarios, in both eras.

It speaks JSON-RPC itself, so that what a gateway receives from it doesn't change with an SDK.
"""

import argparse
import asyncio

from fixture_server import stdio
from fixture_server.dispatch import Server
from fixture_server.wire import ERAS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--era", choices=ERAS, help="speak only this era (default: both)")
    parser.add_argument(
        "--http",
        metavar="PORT",
        type=int,
        nargs="?",
        const=0,
        help='serve on a loopback port (default: any), not stdio, and print {"url": ...}',
    )
    args = parser.parse_args()
    server = Server([args.era] if args.era else ERAS)
    if args.http is None:
        asyncio.run(stdio.serve(server))
    else:
        # Imported late so that stdio starts quickly and needs only the standard library.
        from fixture_server import http

        http.serve(server, args.http)


if __name__ == "__main__":
    main()
