"""Packs a step, with all that it imports, into one script for a node's Python.

Ansible's own wrapper has the node compile every source twice, and its argument handling too, for each task. That is
most of a repair's time. Here the controller checks the arguments, and sends bytecode beside the sources.
"""

from __future__ import annotations

import base64
import functools
import importlib.util
import json
import marshal
import zlib
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, Mapping

from ansible import constants
from ansible.executor.interpreter_discovery import discover_interpreter
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.plugins.action import ActionBase

from ...module_utils.lifecycle.step import Module
from ...module_utils.model.outcome import Reason, Stop
from ...module_utils.model.run import FACT

PLUGINS = Path(__file__).parents[2]
PACKAGE = __name__.rsplit(".", 3)[0]
_RESULT = '{"result": '
_DISCOVERED = "discovered_interpreter_python"
# Ansible obeys these, so they are not a node's to set.
_RESERVED = ("_", "ansible_", "add_")


def build_script(module: str, parameters: Mapping[str, Any], check_mode: bool) -> bytes:
    request = json.dumps([f"{PACKAGE}.modules.{module}", parameters, check_mode])
    return library() + f"perform(importer, {request!a})\n".encode()


@functools.lru_cache(maxsize=None)
def library() -> bytes:
    """The part that is the same for every step."""
    sources = [*PLUGINS.glob("modules/*.py"), *PLUGINS.glob("module_utils/**/*.py")]
    named = {".".join((PACKAGE, *file.relative_to(PLUGINS).with_suffix("").parts)): file for file in sources}
    files = {name: _packed(name, file) for name, file in {**named, "pynvml": pynvml_file()}.items()}
    lines = (
        # Root must import nothing from the login's working directory.
        "import sys; sys.path = [folder for folder in sys.path if folder]",
        f"exec({Path(__file__).with_name('fast_module_loader.py').read_bytes()!r})",
        f"importer = Importer({importlib.util.MAGIC_NUMBER!r}, {files!r})\n",
    )
    return "\n".join(lines).encode()


def result_in(output: str) -> dict[str, Any] | None:
    """None if the step did not get as far as a result."""
    line = next((line for line in reversed(output.splitlines()) if line.startswith(_RESULT)), "")
    try:
        return dict(json.loads(line)["result"])
    except ValueError:
        return None


def pynvml_file() -> Path:
    found = importlib.util.find_spec("pynvml")
    if not found or not found.origin:
        raise Stop(Reason.STEP_FAILED, "The controller lacks pynvml. Install nvidia-ml-py beside ansible-core.")
    return Path(found.origin)


def _packed(name: str, file: Path) -> tuple[bytes, ...]:
    bytecode = marshal.dumps(SourceFileLoader(name, str(file)).get_code(name))
    return tuple(base64.b64encode(zlib.compress(part, 1)) for part in (file.read_bytes(), bytecode))


def deliver(
    action: ActionBase, name: str, step: Module, arguments: Mapping[str, Any], variables: Mapping[str, Any]
) -> dict[str, Any]:
    checked = ArgumentSpecValidator(step.argument_spec).validate(arguments)
    if checked.error_messages:
        return {"failed": True, "msg": "; ".join(checked.error_messages)}
    python, discovered = _interpreter(action, variables)
    command = action._connection._shell.build_module_command(action._compute_environment_string(), python, "")
    script = build_script(name, checked.validated_parameters, bool(action._task.check_mode))
    ended = action._low_level_execute_command(command, in_data=script)
    answer = result_in(ended["stdout"])
    if answer is None:
        return {"failed": True, "msg": f"{python} exited {ended['rc']}", "module_stderr": ended["stderr"]}
    result = {key: value for key, value in answer.items() if not key.startswith(_RESERVED)}
    if "ansible_facts" in answer:
        result["ansible_facts"] = {FACT: answer["ansible_facts"][FACT], **discovered}
    return result


def _interpreter(action: ActionBase, variables: Mapping[str, Any]) -> tuple[str, dict[str, str]]:
    """Its path, and the fact that saves the node's next task from finding it again."""
    delegate = action._task.delegate_to
    its = variables["ansible_delegated_vars"][delegate] if delegate else variables
    chosen = action._templar.template(constants.config.get_config_value("INTERPRETER_PYTHON", variables=its))
    if chosen and not chosen.startswith("auto"):
        return chosen, {}
    found = its.get("ansible_facts", {}).get(_DISCOVERED) or discover_interpreter(
        action, "python", chosen or "auto", its
    )
    return found, {} if delegate else {_DISCOVERED: found}
