"""The Python package's public names, read from its source so that no framework is imported."""

import ast
import functools

from support.harness import ROOT

SOURCE = ROOT / "python"
# Only the package makes these, so their constructors are not public.
HANDED_OUT = ("Agent", "Opening", "Runtime", "Ticket")


def python_api(source=SOURCE):
    for file in source.rglob("*.py"):
        parts = file.relative_to(source).with_suffix("").parts
        parts = parts[:-1] if parts[-1] == "__init__" else parts
        if all(map(is_public, parts)):
            module, exported = ".".join(parts), definitions(file, "__all__")
            assert exported, f"{module} needs an `__all__`, or a private name"
            yield f"{module} module"
            for name in ast.literal_eval(exported[0].value):
                for node in definitions(file, name):
                    yield from facts(f"{module}.{name}", node)


def is_public(name):
    return not name.startswith("_") or (name.endswith("__") and name != "__repr__")


@functools.cache
def statements(file):
    return ast.parse(file.read_text()).body


def names_of(node):
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return [node.name]
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
    return []


def definitions(file, name):
    """The statements that define a name, through relative imports. A module has none."""
    for node in statements(file):
        if isinstance(node, ast.ImportFrom) and node.level:
            for alias in (each for each in node.names if (each.asname or each.name) == name):
                if not node.module:
                    return []
                path = file.parents[node.level - 1].joinpath(*node.module.split("."))
                origin = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
                return definitions(origin, alias.name)
    found = [node for node in statements(file) if name in names_of(node)]
    assert found or name == "__all__", f"{file} doesn't define {name}"
    return found


def facts(name, node):
    for decorator in getattr(node, "decorator_list", []):
        yield f"{name} @{ast.unparse(decorator)}"
    if isinstance(node, ast.ClassDef):
        yield from class_facts(name, node)
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        yield from function_facts(name, node)
    else:
        yield variable(name, getattr(node, "annotation", None), node.value)


def variable(name, annotation, value=None):
    name += f": {ast.unparse(annotation)}" if annotation else ""
    return name + (f" = {ast.unparse(value)}" if value else "")


def class_facts(name, node):
    yield f"{name} class"
    yield from (f"{name} is {ast.unparse(base)}" for base in node.bases)
    fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
    is_built = node.name not in HANDED_OUT
    if is_built and any("dataclass" in ast.unparse(each) for each in node.decorator_list):
        yield from (f"{name}(#{n} {each.target.id})" for n, each in enumerate(fields, 1))
    for member in node.body:
        for key in filter(is_public, names_of(member)):
            if is_built or key != "__init__":
                yield from facts(f"{name}.{key}", member)
    for each in ast.walk(node):
        match each:
            case ast.Attribute(ast.Name("self"), key, ast.Store()) if is_public(key):
                yield f"{name}.{key} attribute"


def function_facts(name, node):
    """Each parameter has its own line, so that a new one removes none."""
    args, kind = node.args, "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
    yield f"{name} {kind}" + (f" -> {ast.unparse(node.returns)}" if node.returns else "")
    ordered = [each for each in args.posonlyargs + args.args if each.arg not in ("self", "cls")]
    defaults = [None] * (len(ordered) - len(args.defaults)) + args.defaults
    for position, (each, default) in enumerate(zip(ordered, defaults, strict=True), 1):
        only = ", /" if each in args.posonlyargs else ""
        yield f"{name}(#{position} {variable(each.arg, each.annotation, default)}{only})"
    for each, default in zip(args.kwonlyargs, args.kw_defaults, strict=True):
        yield f"{name}({variable(each.arg, each.annotation, default)})"
    for stars, each in (("*", args.vararg), ("**", args.kwarg)):
        if each:
            yield f"{name}({variable(stars + each.arg, each.annotation)})"
