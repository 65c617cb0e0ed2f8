"""A first policy, from the app's own agents, tools and edges."""

import json
import logging
import os
import subprocess
import uuid
from pathlib import Path

from ._errors import Error
from ._outline import SEEN
from ._process import find_binary

ENTRY = "team"

log = logging.getLogger("leastwise")


def draft(path: str | os.PathLike[str] = "leastwise.toml") -> bool:
    """Writes a policy for all that `protect` has seen in this process, with the entry role `team`.

    A file that exists is left as it is, and the answer is then false. So the call can stay in the
    app, and several processes can make it at once.
    """
    file = Path(path)
    if os.path.lexists(file):
        log.info("%s exists, so no policy is drafted", file)
        return False
    text = _drafted(file)
    # Linked into place, so that no other process reads half of it, and none is overwritten.
    scratch = file.with_name(f".{file.name}.{uuid.uuid4().hex}")
    try:
        scratch.write_bytes(text)
        os.link(scratch, file)
    except FileExistsError:
        return False
    except OSError as error:
        raise Error("bad_setup", f"can't write {file}: {error.strerror}") from None
    finally:
        if os.path.lexists(scratch):
            scratch.unlink()
    log.warning("drafted %s. What it says of each tool is a guess, so read it", file)
    return True


def _drafted(file: Path) -> bytes:
    outline = SEEN.to_json(ENTRY)
    if not outline["roles"]:
        raise Error("bad_setup", "there is nothing to draft from: call `protect` before `draft`")
    command = [find_binary(), "draft", f"--policy={file}"]
    try:
        given = json.dumps(outline, default=str).encode()
        done = subprocess.run(command, input=given, capture_output=True, check=False)
    except OSError as error:
        raise Error("bad_setup", f"can't run {command[0]}: {error.strerror}") from None
    if done.returncode:
        raise Error("bad_setup", f"no policy was drafted\n{done.stderr.decode(errors='replace')}")
    return done.stdout
