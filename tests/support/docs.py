"""The pages of the documentation, and the policies in them."""

import re

from support.harness import ROOT

PAGES = sorted(
    page
    for pattern in (
        "*.md",
        "docs/**/*.md",
        "benches/*/README.md",
        "examples/*/README.md",
        "tests/README.md",
    )
    for page in ROOT.glob(pattern)
)
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


def policies():
    """An example's page may quote a part of its policy. The manual's policies are whole."""
    manual = [page for page in PAGES if page.parent in (ROOT, ROOT / "docs")]
    for page in manual:
        text = page.read_text()
        for block in FENCED.finditer(text):
            if block[1] == "toml":
                line = text.count("\n", 0, block.start()) + 1
                yield f"{name_of(page)}:{line}", block[2]
