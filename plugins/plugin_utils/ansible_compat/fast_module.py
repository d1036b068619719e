"""A speed-up: sends a step to the node precompiled, in place of Ansible's module wrapper, AnsiballZ.

AnsiballZ has the node compile every source file, and Ansible's argument handling, for each task. Here the controller
validates the arguments and sends bytecode beside the sources. The node's syslog gets no "Invoked with" line.
`python -m benchmarks.speed fast-module` measures the gain.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import marshal
import zlib
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, Mapping

from ansible import constants
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.module_utils.common.validation import check_type_bool
from ansible.plugins.action import ActionBase

from ...module_utils.model.outcome import Reason, Stop
from ...module_utils.model.run import FACT
from . import versions
from .internals import pynvml_file, remove_remote_folder

_SWITCH = "runbook_fast_module"
_PLUGINS = Path(__file__).parents[2]
_PACKAGE = __name__.rsplit(".", 3)[0]
# Root must import nothing from the login's working directory.
_START = (
    "import marshal, sys; sys.path = list(filter(None, sys.path)); "
    "loader, *step = marshal.loads(sys.stdin.buffer.read()); exec(loader); run(*step)"
)
# Every Python 3 that we support reads this version.
_MARSHAL_VERSION = 4
_RESULT = '{"result": '
_DISCOVERED = "discovered_interpreter_python"
# Ansible acts on result keys with these prefixes, so a node must not set them.
_RESERVED = ("_", "ansible_", "add_")


def applies(action: ActionBase, variables: Mapping[str, Any]) -> bool:
    """Whether this task may take the fast path. If not, it runs as an ordinary module."""
    if not (versions.is_tested() and _step_of(action)):
        return False
    try:
        return bool(check_type_bool(action._templar.template(variables.get(_SWITCH, True))))
    except TypeError:
        raise Stop(Reason.BAD_SETTING, f"{_SWITCH} must be true or false.") from None


def execute(action: ActionBase, arguments: Mapping[str, Any], variables: Mapping[str, Any]) -> dict[str, Any]:
    checked = ArgumentSpecValidator(_step_of(action).argument_spec).validate(arguments)
    if checked.error_messages:
        return {"failed": True, "msg": "; ".join(checked.error_messages)}
    python, discovered = _interpreter(action, variables)
    request = json.dumps([_module_name(action), checked.validated_parameters, bool(action._task.check_mode)])
    process = _run_python(action, python, marshal.dumps((*library(), request), _MARSHAL_VERSION))
    answer = _parse_result(process["stdout"])
    if answer is None:
        # On a terminal, errors arrive with the output.
        printed = f"{process['stdout'][-2000:]} {process['stderr']}"
        return {"failed": True, "msg": f"{python} exited {process['rc']}", "module_stderr": printed}
    result = {key: value for key, value in answer.items() if not key.startswith(_RESERVED)}
    if "ansible_facts" in answer:
        result["ansible_facts"] = {FACT: answer["ansible_facts"][FACT], **discovered}
    return result


@functools.lru_cache(maxsize=None)
def library() -> tuple[bytes, bytes, dict[str, tuple[bytes, ...]]]:
    """What every step shares: the loader, the bytecode's version, and the collection's source and bytecode."""
    sources = [*_PLUGINS.glob("modules/*.py"), *_PLUGINS.glob("module_utils/**/*.py")]
    named = {".".join((_PACKAGE, *file.relative_to(_PLUGINS).with_suffix("").parts)): file for file in sources}
    files = {name: _packed(name, file) for name, file in {**named, "pynvml": pynvml_file()}.items()}
    return Path(__file__).with_name("fast_module_loader.py").read_bytes(), importlib.util.MAGIC_NUMBER, files


def _run_python(action: ActionBase, python: str, step: bytes) -> Mapping[str, Any]:
    shell = action._connection._shell
    command = f"{shell.build_module_command(action._compute_environment_string(), python, '')} -c {shell.quote(_START)}"
    if action._is_pipelining_enabled("new"):
        return dict(action._low_level_execute_command(command, in_data=step))
    # Without pipelining, sudo may need a terminal for standard input.
    folder = action._make_tmp_path()
    file = action._transfer_data(shell.join_path(folder, "step"), step)
    action._fixup_perms2((folder, file), execute=False)
    process = dict(action._low_level_execute_command(f"{command} < {shell.quote(file)}"))
    remove_remote_folder(action)
    return process


def _module_name(action: ActionBase) -> str:
    return f"{_PACKAGE}.modules.{action._task.action.rpartition('.')[2]}"


def _step_of(action: ActionBase) -> Any:
    """The module's STEP, or None for a module that is not a step of the life cycle."""
    # The modules import pynvml, so a controller that lacks it must say so first.
    pynvml_file()
    return getattr(importlib.import_module(_module_name(action)), "STEP", None)


def _parse_result(output: str) -> dict[str, Any] | None:
    """None if the script ended before it printed a result."""
    line = next((line for line in reversed(output.splitlines()) if line.startswith(_RESULT)), "")
    try:
        return dict(json.loads(line)["result"])
    except ValueError:
        return None


def _packed(name: str, file: Path) -> tuple[bytes, ...]:
    bytecode = marshal.dumps(SourceFileLoader(name, str(file)).get_code(name))
    return tuple(zlib.compress(part, 1) for part in (file.read_bytes(), bytecode))


def _interpreter(action: ActionBase, variables: Mapping[str, Any]) -> tuple[str, dict[str, str]]:
    """The path of the node's Python, and the fact that spares the next task its discovery."""
    # Imported late, so that a release that has moved it can still take the ordinary path.
    from ansible.executor.interpreter_discovery import discover_interpreter

    delegate = action._task.delegate_to
    host = variables["ansible_delegated_vars"][delegate] if delegate else variables
    chosen = action._templar.template(constants.config.get_config_value("INTERPRETER_PYTHON", variables=host))
    if chosen and not chosen.startswith("auto"):
        return chosen, {}
    found = host.get("ansible_facts", {}).get(_DISCOVERED) or discover_interpreter(
        action, "python", chosen or "auto", host
    )
    return found, {} if delegate else {_DISCOVERED: found}
