"""Further processes on one state folder, and direct access to its store."""

import contextlib
import copy
import sqlite3


def beside(leastwise, cleanup):
    """Starts another `serve` on the same policy and state."""
    other = copy.copy(leastwise)
    other.process = None
    cleanup.callback(other.stop)
    return other.start()


def through(leastwise, agent):
    """The same agent, calling through another process."""
    twin = copy.copy(agent)
    twin.leastwise = leastwise
    return twin


def store(leastwise):
    """A connection for use in a `with`, on which each statement commits at once."""
    file = leastwise.state / "leastwise.db"
    return contextlib.closing(sqlite3.connect(file, isolation_level=None))


def sql(leastwise, statement, *values):
    with store(leastwise) as database:
        return database.execute(statement, values).fetchall()
