"""The package's modules form layers."""

import ast
import graphlib
from pathlib import Path

import sparsed

MODULES = {
    path.stem: ast.parse(path.read_text()) for path in Path(sparsed.__file__).parent.glob("*.py")
}


def imported_by(node):
    """The modules of the package that a statement names. `__init__` is the package itself."""
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        module = f"sparsed.{node.module or ''}".rstrip(".") if node.level else node.module
        names = [f"{module}.{alias.name}" for alias in node.names]
    else:
        return set()
    ours = {(name + ".").split(".")[1] for name in names if name.split(".")[0] == "sparsed"}
    return {name if name in MODULES else "__init__" for name in ours - {"v1"}}


def test_imports_have_no_cycle():
    graph = {
        name: {module for node in ast.walk(tree) for module in imported_by(node)}
        for name, tree in MODULES.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())  # CycleError lists a cycle.
    layers = ["_transport", "_connection", "_executor", "values", "_recorder", "client", "_cluster"]
    assert [name for name in order if name in layers] == layers


def test_modules_import_each_other_only_at_the_top_level():
    nested = [
        f"{name}.py:{node.lineno}"
        for name, tree in MODULES.items()
        for node in ast.walk(tree)
        if imported_by(node) and node not in tree.body
    ]
    assert nested == []
