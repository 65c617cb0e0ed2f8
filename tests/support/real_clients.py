"""The official MCP clients: the era that each speaks, and the command that drives it."""

from support.harness import PEERS, ROOT
from support.raw_mcp import NEW, OLD

DRIVERS = ROOT / "tests/support/clients"
CLIENTS = {
    "python-1": (OLD, [PEERS / "mcp1/bin/python", DRIVERS / "client.py"]),
    "python-2": (NEW, [PEERS / "dev/bin/python", DRIVERS / "client.py"]),
    "typescript-1": (OLD, [PEERS / "bin/node", DRIVERS / "client.cjs", "1"]),
    "typescript-2": (NEW, [PEERS / "bin/node", DRIVERS / "client.cjs", "2"]),
}
