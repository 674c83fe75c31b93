"""What is imported is declared in pyproject.toml, and what is declared is pinned in requirements.lock."""

import ast
import importlib.metadata
import itertools
import re
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.needs import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
RUNTIME = [Requirement(line) for line in PROJECT["dependencies"]]
DEVELOPMENT = RUNTIME + [Requirement(line) for line in PROJECT["optional-dependencies"]["dev"]]
LOCK = (REPOSITORY / "requirements.lock").read_text()
OURS = {"railwatch", "benchmarks", "tools", "fuzz", "support"}
INSTALLED_ON_DEMAND = {"atheris", "torch"}  # by `make fuzz`; by .ci/install-pytorch, apart


@pytest.fixture(scope="module")
def providers():
    """The distribution of each module. Top-level names will not do: many share `opentelemetry`."""
    return {
        ".".join(file.with_suffix("").parts).removesuffix(".__init__"): canonicalize_name(distribution.name)
        for distribution in importlib.metadata.distributions()
        for file in distribution.files or ()
        if file.suffix == ".py"
    }


def third_party_imports(folder):
    names = set()
    for path in (REPOSITORY / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.update(f"{node.module}.{alias.name}" for alias in node.names)
    known = sys.stdlib_module_names | OURS | INSTALLED_ON_DEMAND
    return {name for name in names if name.partition(".")[0] not in known}


def provider_of(name, providers):
    while name not in providers and "." in name:
        name = name.rpartition(".")[0]
    return providers.get(name, name)


def pins(**environment):
    lines = (line.partition("#")[0].strip() for line in LOCK.splitlines())
    locked = [Requirement(line) for line in lines if line]
    return {
        canonicalize_name(pin.name): str(pin.specifier).removeprefix("==")
        for pin in locked
        if not pin.marker or pin.marker.evaluate(environment)
    }


@pytest.mark.parametrize(
    ("folders", "declared"),
    [(["agent", "collectors"], RUNTIME), (["tests", "tools", "benchmarks"], DEVELOPMENT)],
    ids=["source", "development"],
)
def test_every_import_is_declared(providers, folders, declared):
    imported = {provider_of(name, providers) for folder in folders for name in third_party_imports(folder)}
    assert {"aiohttp", "pyyaml"} <= imported
    assert sorted(imported - {canonicalize_name(each.name) for each in declared}) == []


@pytest.mark.parametrize(
    ("python", "machine"), list(itertools.product(["3.11", "3.12", "3.13", "3.14"], ["x86_64", "aarch64"]))
)
def test_the_lock_file_satisfies_pyproject(python, machine):
    pinned = pins(python_version=python, python_full_version=f"{python}.0", platform_machine=machine)
    for requirement in DEVELOPMENT:
        version = pinned.get(canonicalize_name(requirement.name))
        assert version, f"{requirement} is not pinned: run `make lock`"
        assert version in requirement.specifier, f"{requirement} is pinned to {version}: run `make lock`"


def test_the_lock_file_pins_what_the_pinned_packages_need():
    pinned = pins()
    needed = [Requirement(line) for name in pinned for line in importlib.metadata.requires(name) or ()]
    names = {each.name for each in needed if not each.marker or each.marker.evaluate({"extra": ""})}
    assert set(map(canonicalize_name, names)) - pinned.keys() == set()


def test_the_lock_file_has_only_exact_versions_and_names_no_registry():
    assert "/" not in LOCK
    assert [line for line in LOCK.splitlines() if not re.match(r"\s*#|[\w.-]+==[\w.]+( |$)", line)] == []
