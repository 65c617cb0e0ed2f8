"""The public surface changes only on purpose. See docs/compatibility.md."""

import pytest

from support.surface_python import python_api
from support.surface_rust import rust_api
from support.surfaces import SNAPSHOTS, SURFACES

REGENERATE = "cargo build && PYTHONPATH=tests .peers/dev/bin/python -m support.surfaces"


def changes(old, new):
    report = []
    if removed := sorted(old - new):
        report += ["Removed, which is a break:", *(f"- {line}" for line in removed)]
    if added := sorted(new - old):
        report += ["Added, and promised from now on:", *(f"+ {line}" for line in added)]
    return report


@pytest.mark.parametrize("name", SURFACES)
def test_the_surface_is_that_of_its_snapshot(name):
    old, new = set((SNAPSHOTS / f"{name}.txt").read_text().splitlines()), set(SURFACES[name]())
    assert len(new) > 50
    report = changes(old, new)
    assert not report, "\n".join([*report, f"If that is meant, run: {REGENERATE}"])


def test_a_new_python_parameter_is_an_addition_and_a_renamed_one_a_break(tmp_path):
    def surface(version, parameters):
        (package := tmp_path / version / "kit").mkdir(parents=True)
        (package / "__init__.py").write_text("from ._inner import go\n__all__ = ['go']")
        (package / "_inner.py").write_text(f"def go({parameters}): ...\ndef {version}(): ...")
        return set(python_api(package.parent))

    old = surface("old", "a")
    assert changes(old, surface("wider", "a, *, b=1"))[1:] == ["+ kit.go(b = 1)"]
    renamed = changes(old, surface("renamed", "b"))
    assert renamed[:2] == ["Removed, which is a break:", "- kit.go(#1 a)"]


@pytest.mark.parametrize(("attribute", "breaks"), [("", True), ("#[non_exhaustive]", False)])
def test_a_new_variant_is_a_break_only_in_an_exhaustive_enum(tmp_path, attribute, breaks):
    def surface(version, variants):
        (source := tmp_path / version).mkdir()
        (source / "lib.rs").write_text("mod inner; pub use inner::Kind;")
        (source / "inner.rs").write_text(f"{attribute} pub enum Kind {{ {variants} }}")
        return set(rust_api(source))

    report = changes(surface("old", "A"), surface("new", "A, B"))
    assert "+ Kind::B" in report
    assert ("Removed, which is a break:" in report) == breaks
