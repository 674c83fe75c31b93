"""The import rules of docs/architecture.md."""

import ast
import graphlib
import importlib.util

import pytest

from support.needs import REPOSITORY

TOP_TO_BOTTOM = [
    {"cli"},
    {"chaos"},
    {"node", "cluster"},
    {"metrics", "web"},
    {"protocol", "snapshot"},
    {"history"},
    {"health", "placement"},
    {"topology", "simulator"},
    {"settings"},
    {"common"},
    {"version"},
]
DEPTH = {name: depth for depth, layer in enumerate(TOP_TO_BOTTOM) for name in layer}
INPUT_AND_OUTPUT = {"asyncio", "os", "socket", "subprocess", "threading", "time", "aiohttp", "logging"}


def imports(top):
    """Each module under a folder, with each name that it imports."""
    for path in sorted((REPOSITORY / top).rglob("*.py")):
        parts = ["railwatch", *path.relative_to(REPOSITORY).with_suffix("").parts]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((parts, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), ".".join(parts[:-1])
                )
                yield from ((parts, [*base.split("."), alias.name]) for alias in node.names)


def test_a_package_imports_only_from_layers_below_its_own():
    crossings = {
        (module[2], name[2])
        for module, name in imports("agent")
        if name[:2] == ["railwatch", "agent"] and module[2] != name[2]
    }
    assert ("cli", "node") in crossings
    assert [(upper, lower) for upper, lower in crossings if DEPTH[upper] >= DEPTH[lower]] == []


def test_collectors_import_nothing_from_the_agent():
    assert [module for module, name in imports("collectors") if name[:2] == ["railwatch", "agent"]] == []


def test_there_is_no_import_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    found = [*imports("agent"), *imports("collectors")]
    needs = {".".join(module).removesuffix(".__init__"): set() for module, _ in found}
    for module, name in found:
        # `from a import b` names the module a.b, or something in the module a.
        candidates = ".".join(name), ".".join(name[:-1])
        if imported := next((each for each in candidates if each in needs), None):
            needs[".".join(module).removesuffix(".__init__")].add(imported)
    assert "railwatch.agent.web.authentication" in needs["railwatch.agent.web.routes"]
    assert "railwatch.agent.node.capture.replay" in needs["railwatch.agent.node.hardware"]
    graphlib.TopologicalSorter(needs).prepare()  # its CycleError names the modules


@pytest.mark.parametrize("package", ["topology", "health", "placement"])
def test_logic_does_no_input_or_output(package):
    assert [
        (module, name) for module, name in imports(f"agent/{package}") if name[0] in INPUT_AND_OUTPUT
    ] == []


def test_node_and_cluster_placement_share_only_the_model():
    halves = ("node", "cluster")
    used = {(module[3], name[3]) for module, name in imports("agent/placement") if name[2:3] == ["placement"]}
    assert ("cluster", "model") in used
    assert [(user, half) for user, half in used if half in halves and user != half] == []
