"""Every crate that ships in the binary has a licence that we accept."""

import json
import subprocess

import pytest
from license_expression import Licensing

from support.harness import ROOT

ALLOWED = {
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Zlib",
}
# Its copyleft covers only its own files, which we don't change. It comes with `dirs`.
EXCEPTIONS = {("option-ext", "MPL-2.0")}
TARGETS = [
    f"{machine}-{system}"
    for machine in ("x86_64", "aarch64")
    for system in ("unknown-linux-gnu", "apple-darwin")
]
SPDX = Licensing()


def is_allowed(licence):
    def permits(term):
        if isinstance(term, SPDX.OR | SPDX.AND):
            return (any if isinstance(term, SPDX.OR) else all)(map(permits, term.args))
        return str(term) in ALLOWED

    # Older crates write a slash for OR.
    return bool(licence) and permits(SPDX.parse(licence.replace("/", " OR ")))


def shipped(metadata):
    """The product and its normal dependencies, at any depth."""
    packages = {package["id"]: package for package in metadata["packages"]}
    edges = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    waiting = [id for id in metadata["workspace_members"] if packages[id]["name"] == "leastwise"]
    found = {}
    while waiting:
        if (id := waiting.pop()) not in found:
            found[id] = packages[id]
            for edge in edges[id]:
                if any(each["kind"] is None for each in edge["dep_kinds"]):
                    waiting.append(edge["pkg"])
    return list(found.values())


def refused(metadata):
    crates = {(each["name"], each["license"]) for each in shipped(metadata)} - EXCEPTIONS
    return {name: licence for name, licence in crates if not is_allowed(licence)}


@pytest.fixture(scope="module")
def metadata():
    platforms = [f"--filter-platform={target}" for target in TARGETS]
    command = ["cargo", "metadata", "--locked", "--format-version=1", *platforms]
    return subprocess.check_output(command, cwd=ROOT)


def test_every_shipped_crate_has_an_allowed_licence(metadata):
    assert refused(json.loads(metadata)) == {}


def test_a_forbidden_licence_deep_in_the_tree_is_refused(metadata):
    changed = json.loads(metadata)
    [crate] = [each for each in changed["packages"] if each["name"] == "libsqlite3-sys"]
    crate["license"] = "GPL-3.0-only"
    assert refused(changed)["libsqlite3-sys"] == "GPL-3.0-only"


@pytest.mark.parametrize(
    ("licence", "expected"),
    [
        ("MIT OR GPL-3.0-only", True),
        ("MIT/GPL-3.0-only", True),
        ("ISC AND (MIT OR GPL-3.0-only)", True),
        ("MIT AND GPL-3.0-only", False),
        ("(MIT OR ISC) AND AGPL-3.0-only", False),
        ("Apache-2.0 WITH Commons-Clause", False),
        (None, False),
    ],
)
def test_an_expression_needs_one_choice_that_is_wholly_allowed(licence, expected):
    assert is_allowed(licence) == expected
