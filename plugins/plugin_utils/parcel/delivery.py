"""Runs a step through a task's own connection, with its become method, environment and interpreter."""

from __future__ import annotations

from typing import Any, Mapping

from ansible import constants
from ansible.executor.interpreter_discovery import discover_interpreter
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.plugins.action import ActionBase

from ...module_utils.repair.run import FACT
from ...module_utils.step import Module
from . import packing

_DISCOVERED = "discovered_interpreter_python"
# Ansible obeys these, so they are not a node's to set.
_RESERVED = ("_", "ansible_", "add_")


def deliver(
    action: ActionBase, name: str, step: Module, arguments: Mapping[str, Any], variables: Mapping[str, Any]
) -> dict[str, Any]:
    checked = ArgumentSpecValidator(step.argument_spec).validate(arguments)
    if checked.error_messages:
        return {"failed": True, "msg": "; ".join(checked.error_messages)}
    python, discovered = _interpreter(action, variables)
    command = action._connection._shell.build_module_command(action._compute_environment_string(), python, "")
    script = packing.script(name, checked.validated_parameters, bool(action._task.check_mode))
    ended = action._low_level_execute_command(command, in_data=script)
    answer = packing.result_in(ended["stdout"])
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
