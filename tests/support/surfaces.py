"""The public surface, one fact a line. Run as a module, it rewrites `tests/surface`."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

from support.harness import BINARY, ROOT, Leastwise
from support.surface_python import python_api
from support.surface_rust import refusal_codes, rust_api

SNAPSHOTS = ROOT / "tests/surface"
# What a schema's line shows beside its type.
BOUNDS = ("default", "minimum", "exclusiveMinimum", "maximum", "minItems", "pattern")


def printed(*words):
    return subprocess.check_output([BINARY, *words], text=True, env={})


def commands(*words):
    name = " ".join(("leastwise", *words))
    text = printed(*words, "-h")
    sections = dict(re.findall(r"^(\w+):\n((?:  .*\n)+)", text, re.MULTILINE))
    usage = re.search(r"^Usage: (.*)", text, re.MULTILINE)[1]
    yield name
    for section in ("Arguments", "Options"):
        entries = re.split(r"\n(?= {2,6}[-<\[])", "\n" + sections.get(section, ""))[1:]
        for position, entry in enumerate(entries, 1):
            spelling, _, about = re.sub(r"\s*\n\s*", "  ", entry.strip()).partition("  ")
            if section == "Arguments":
                spelling = f"#{position} {spelling}"
            elif short := re.match(r"(-\w), (--.*)", spelling):
                spelling = short[2]
                yield f"{name} {spelling} alias {short[1]}"
            # What takes several values also takes one.
            yield from {f"{name} {spelling}", f"{name} {spelling.removesuffix('...')}"}
            if f" {spelling}" in usage:
                yield f"{name} {spelling} required"
            # A default of several words is a description.
            for fact, value in re.findall(r"\[(default|env): (\S+)\]", about):
                yield f"{name} {spelling} {fact} {value}"
            for fact, values in re.findall(r"\[(possible values|alias|aliases): (.*?)\]", about):
                fact = "alias" if fact.startswith("alias") else "="
                yield from (f"{name} {spelling} {fact} {value}" for value in values.split(", "))
    for command in re.findall(r"^  (\S+)", sections.get("Commands", ""), re.MULTILINE):
        if command != "help":
            yield from commands(*words, command)


def cli():
    """What every command takes is listed once."""
    lines = set(commands())
    names = {line for line in lines if re.fullmatch(r"[a-z]+( [a-z][a-z-]*)*", line)}
    options = {line.removeprefix("leastwise") for line in lines if line.startswith("leastwise -")}
    shared = {each for each in options if all(name + each in lines for name in names)}
    repeated = {name + each for name in names for each in shared}
    return lines - repeated | {f"leastwise *{each}" for each in shared}


def members(place, schema, document, within=()):
    """What a JSON Schema says of a value and of all beneath it."""
    if not isinstance(schema, dict):
        schema = {}
    for bound in BOUNDS:
        if bound in schema:
            yield f"{place} {bound} {json.dumps(schema[bound])}"
    if reference := schema.get("$ref"):
        target = document
        for step in reference.split("/")[1:]:
            target = target[step]
        if reference in within:
            yield f"{place} as {step}"
        else:
            yield from members(place, target, document, (*within, reference))
        return
    choices = [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, [])]
    for choice in choices:
        yield from members(place, choice, document, within)
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    yield from (f"{place} = {json.dumps(value)}" for value in values)
    types = schema.get("type", [] if choices or values else "any")
    yield from (f"{place} {each}" for each in ([types] if isinstance(types, str) else types))
    yield from (f"{place}.{key} required" for key in schema.get("required", []))
    for key, each in schema.get("properties", {}).items():
        yield from members(f"{place}.{key}", each, document, within)
    for keyword, step in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(keyword), dict):
            yield from members(place + step, schema[keyword], document, within)


def operation_facts(operation, document):
    for caller in operation.get("security", [["anyone"]]):
        yield from (f"caller {name}" for name in caller)
    for parameter in operation.get("parameters", []):
        place = f"{parameter['in']}.{parameter['name']}"
        yield from members(place, parameter["schema"], document)
        if parameter.get("required"):
            yield f"{place} required"
    for place, body in {"body": operation.get("requestBody"), **operation["responses"]}.items():
        if body and place != "default":
            yield f"{place} required" if body.get("required") else place
            for media, content in body.get("content", {}).items():
                yield f"{place} {media}"
                yield from members(place, content.get("schema"), document)


def http():
    with tempfile.TemporaryDirectory() as folder, Leastwise(Path(folder, "it"), "") as leastwise:
        document = leastwise.http.get(f"{leastwise.start().url}/openapi.json").json()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{path} {method.upper()}"
            yield from (f"{route} {fact}" for fact in operation_facts(operation, document))
            for media, content in operation["responses"]["default"]["content"].items():
                yield f"refusal {media}"
                yield from members("refusal", content["schema"], document)
    # To the document, a code is any string.
    yield from (f'refusal.code = "{code}"' for code in refusal_codes())


def policy():
    """Each table is listed once, under its name in the schema."""
    schema = json.loads(printed("schema"))
    tables = {name: each for name, each in schema["definitions"].items() if "properties" in each}
    references = tuple(f"#/definitions/{name}" for name in tables)
    for name, table in {"policy": schema, **tables}.items():
        yield from members(name, table, schema, references)


SURFACES = {"cli": cli, "http": http, "policy": policy, "python": python_api, "rust": rust_api}

if __name__ == "__main__":
    for name, lines in SURFACES.items():
        (SNAPSHOTS / f"{name}.txt").write_text("\n".join(sorted(set(lines()))) + "\n")
