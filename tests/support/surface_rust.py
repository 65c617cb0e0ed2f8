"""The crate's public items, read from its source, since rustdoc's JSON needs a nightly compiler."""

import functools
import re

import tree_sitter_rust
from tree_sitter import Language, Parser

from support.harness import ROOT

CRATES = ROOT / "crates"
# Where the types that the library exports are declared.
SOURCES = [CRATES / name / "src" for name in ("leastwise", "engine", "store")]
PARSER = Parser(Language(tree_sitter_rust.language()))


def rust_api(source=None):
    sources = [source] if source else SOURCES
    for node, attributes in items(parse(sources[0] / "lib.rs")):
        if is_public(node, attributes):
            assert node.type == "use_declaration", f"only `pub use` is understood: {text(node)}"
            module, names = re.fullmatch(r"pub use ([\w:]+)::\{?(.*?)\}?;", text(node)).groups()
            for name in names.split(", "):
                yield from export(sources, module, name)


def refusal_codes():
    source = (ROOT / "crates/core/src/refusal.rs").read_text()
    table = re.search(r"^codes! \{\n(.*?)^\}", source, re.MULTILINE | re.DOTALL)[1]
    return re.findall(r'^    [A-Z]\w*\W+"(\w+)"', table, re.MULTILINE)


@functools.cache
def parse(file):
    return PARSER.parse(file.read_bytes()).root_node


def text(node, until=None):
    """On one line, however it was wrapped."""
    source = node.text[: until.start_byte - node.start_byte] if until else node.text
    return re.sub(r"(?<=[(<{]) |,? (?=[)>}])|,$", "", " ".join(source.decode().split()))


def field(node, name):
    return node.child_by_field_name(name)


def items(parent):
    """Each child, with the attributes before it."""
    attributes = []
    for node in parent.named_children if parent else []:
        if node.type == "attribute_item":
            attributes.append(text(node))
        elif not node.type.endswith("comment"):
            yield node, attributes
            attributes = []


def is_shown(attributes):
    return not {"#[doc(hidden)]", "#[cfg(test)]"} & set(attributes)


def is_public(node, attributes):
    return text(node).startswith("pub ") and is_shown(attributes)


def declares(file, name):
    return [
        (node, attributes)
        for node, attributes in items(parse(file))
        if node.type in ("struct_item", "enum_item") and text(field(node, "name")) == name
    ]


def export(sources, module, name):
    files = {file: file.read_text() for source in sources for file in source.rglob("*.rs")}
    files = [file for file, content in files.items() if re.search(rf"\b{name}\b", content)]
    # A crate's root may pass on a type from any of its modules, or from a crate beneath it.
    inner = module.split("::")[-1].removeprefix("leastwise_")
    beneath = ("engine", "store") if inner == "engine" else (inner,)
    own = [file for file in files if {file.stem, *file.parts[-4:-1]} & {*beneath}]
    found = [(file, *each) for file in own for each in declares(file, name) if is_public(*each)]
    assert len(found) == 1, f"{module} should declare one public struct or enum {name}"
    [(home, node, attributes)] = found
    yield from type_facts(name, node, attributes)
    for file in files:
        # Another module may have a type of its own under this name.
        if file == home or not declares(file, name):
            yield from impl_facts(name, file)


def type_facts(name, node, attributes):
    body = field(node, "body")
    yield f"{name}: {text(node, body)}"
    for attribute in attributes:
        if derived := re.fullmatch(r"#\[derive\((.*)\)\]", attribute):
            for path in derived[1].split(", "):
                yield f"{name}: implements {path.split('::')[-1]}"
    members = list(items(body))
    if node.type == "enum_item":
        yield from (f"{name}::{text(each)}" for each, marks in members if is_shown(marks))
    else:
        yield from (f"{name}.{text(each[0])[4:]}" for each in members if is_public(*each))
    # Users can then match or build it whole, so that a new member is a break.
    is_whole = node.type == "enum_item" or all(is_public(*each) for each in members)
    if is_whole and "#[non_exhaustive]" not in attributes:
        yield f"{name}: exhaustive, with {len(members)} members"


def impl_facts(name, file):
    for node, attributes in items(parse(file)):
        if node.type != "impl_item" or not is_shown(attributes):
            continue
        if re.fullmatch(rf"(crate::)?{name}(<.*>)?", text(field(node, "type"))):
            if trait := field(node, "trait"):
                yield f"{name}: implements {text(trait)}"
            for member, marks in items(field(node, "body")):
                if is_public(member, marks):
                    signature = text(member, field(member, "body")).replace("(mut self", "(self")
                    yield f"{name}: {signature}"
