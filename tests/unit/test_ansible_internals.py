"""Ansible's private parts are used in two packages only, on a stated range of releases."""

import ast
import re

import pytest
import yaml

from ansible_collections.gpu.runbooks.plugins.plugin_utils.ansible_compat import versions
from tests.support.commands import ROOT

CONFINED = (ROOT / "plugins/plugin_utils/ansible_compat", ROOT / "gpu_runbooks/executors/forkserver")
# What Ansible's guides offer to the authors of modules and plugins.
PUBLIC_IMPORTS = re.compile(
    r"ansible\.(errors|module_utils|plugins\.action\.ActionBase|plugins\.lookup\.LookupBase|utils\.display)(\.[^_]\w*)*"
    r"|ansible_runner\.(Runner|RunnerConfig)"
)
PLUGIN_API = {"_connection", "_execute_module", "_find_needle", "_task", "_templar"}
# Python documents these, despite the underscore.
STANDARD_LIBRARY = {"_asdict", "_exit", "_fields", "_replace"}


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def attributes(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("getattr", "hasattr", "setattr"):
            yield str(getattr(node.args[1], "value", ""))


def definitions(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr


def private_uses(sources):
    """By file: imports of Ansible's internals, and underscore attributes that none of the sources defines."""
    trees = {file: ast.parse(source) for file, source in sources.items()}
    allowed = PLUGIN_API | STANDARD_LIBRARY | {name for tree in trees.values() for name in definitions(tree)}
    found = {}
    for file, tree in trees.items():
        ansibles = [name for name in imports(tree) if re.match(r"(ansible|ansible_runner|pexpect|ptyprocess)\b", name)]
        uses = {name for name in ansibles if not PUBLIC_IMPORTS.fullmatch(name)}
        if ansibles or re.match(r"plugins/(action|filter|lookup|plugin_utils)/", file):
            uses |= {name for name in attributes(tree) if re.match(r"_[^_]", name)} - allowed
        if uses:
            found[file] = uses
    return found


def test_no_private_name_is_used_outside_the_two_packages():
    files = [file for folder in ("plugins", "gpu_runbooks") for file in (ROOT / folder).rglob("*.py")]
    sources = {str(file.relative_to(ROOT)): file.read_text() for file in files if file.parent not in CONFINED}
    assert "plugins/action/step.py" in sources
    assert private_uses(sources) == {}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("self._low_level_execute_command('id')", "_low_level_execute_command"),
        ("self._connection._shell.tmpdir", "_shell"),
        ("inventory._loader = None", "_loader"),
        ("getattr(self, '_is_pipelining_enabled')", "_is_pipelining_enabled"),
        ("from ansible.plugins.loader import module_utils_loader", "ansible.plugins.loader.module_utils_loader"),
        ("from ansible.module_utils._internal import _json", "ansible.module_utils._internal._json"),
        ("import ptyprocess", "ptyprocess"),
    ],
)
def test_the_check_finds_a_private_name(source, name):
    assert private_uses({"plugins/action/new.py": source}) == {"plugins/action/new.py": {name}}


@pytest.mark.parametrize(
    ("version", "is_tested"),
    [
        ("2.9.27", False),
        (f"{versions.OLDEST}.0", True),
        (f"{versions.NEWEST}.14rc1", True),
        (f"2.{int(versions.NEWEST[2:]) + 1}.0.dev0", False),
        ("3.0.0", False),
    ],
)
def test_the_range_covers_whole_minor_releases(version, is_tested, monkeypatch):
    monkeypatch.setattr("ansible.release.__version__", version)
    assert versions.is_tested() is is_tested


def test_the_range_is_from_the_oldest_supported_release_to_the_newest_pinned_one():
    required = yaml.safe_load((ROOT / "meta/runtime.yml").read_text())["requires_ansible"]
    pinned = re.findall(r"^ansible-core==(\d+\.\d+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    assert (required, max(pinned)) == (f">={versions.OLDEST}.0", versions.NEWEST)
