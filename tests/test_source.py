"""Rules that the whole package follows."""

import ast
import re
import sys
import tomllib
from collections import Counter
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = {file: ast.parse(file.read_text("utf-8")) for file in ROOT.glob("src/**/*.py")}


def normalised(name):
    return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [names for extra, names in project["optional-dependencies"].items() if extra != "dev"]
    declared = {normalised(name) for names in [project["dependencies"], *extras] for name in names}
    imported = set()
    for node in (node for tree in MODULES.values() for node in ast.walk(tree)):
        if isinstance(node, ast.Import):
            imported.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module.partition(".")[0])
    providers = packages_distributions()
    undeclared = [
        name
        for name in imported - sys.stdlib_module_names - {"tissuefit"}
        if declared.isdisjoint(map(normalised, providers.get(name, [name])))
    ]
    assert undeclared == []


def test_no_two_public_classes_share_a_name():
    names = Counter(
        node.name
        for tree in MODULES.values()
        for node in tree.body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_no_message_of_the_library_spells_out_an_option():
    """They go through ``argument`` or ``for_interface``, so that Python users never see one."""
    found = []
    for file in (file for file in MODULES if file.parent.name != "cli"):
        for line in file.read_text("utf-8").splitlines():
            is_exempt = re.search(r"command_line=|raw2ometiff --rgb|^\s*#|``--", line)
            if re.search(r"--[a-z]", line) and not is_exempt and file.name != "arguments.py":
                found.append(f"{file.name}: {line.strip()}")
    assert found == []
