"""The environment and arguments that point an Ansible command at the site's inventory, and its error messages."""

from __future__ import annotations

import os
import re
import sysconfig
from pathlib import Path

from ansible_collections.gpu.runbooks.plugins.module_utils.model import outcome

from ..settings.file import DATABASE_VARIABLE, TOKEN_VARIABLE, Settings

COLLECTION = Path(outcome.__file__).resolve().parents[3]
# Only this part of a parser's error is passed on. The rest quotes lines that may hold a password.
_BAD_YAML = re.compile(r"YAML parsing failed: (.+)\nOrigin: .+:(\d+):\d+$", re.MULTILINE)


def environment(settings: Settings) -> dict[str, str]:
    # Our own Ansible first: under systemd or pipx the virtual environment is not on PATH.
    variables = {**os.environ, "PATH": os.pathsep.join((sysconfig.get_path("scripts"), *os.get_exec_path()))}
    for secret in (TOKEN_VARIABLE, DATABASE_VARIABLE):
        variables.pop(secret, None)
    if settings.ansible_config:
        variables["ANSIBLE_CONFIG"] = str(settings.ansible_config)
    # Otherwise a source that fails is only a warning, and half an inventory passes for the whole.
    return {**variables, "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true", "ANSIBLE_NOCOLOR": "1"}


def arguments(settings: Settings) -> list[str]:
    vault = [f"--vault-password-file={settings.vault_password_file}"] if settings.vault_password_file else []
    return [*(f"--inventory={source}" for source in settings.inventory), *vault]


def complaint(output: str) -> str:
    """The last error in Ansible's output, on one line."""
    errors = [line for line in output.splitlines() if line.startswith(("[ERROR]", "ERROR"))]
    message = (errors[-1].removeprefix("[ERROR]: ") if errors else " ".join(output.split())[-300:])[:600]
    if not message.startswith("Completely failed to parse"):
        return message
    bad_yaml = _BAD_YAML.search(output)
    return (
        f"{message}: line {bad_yaml[2]}: {bad_yaml[1]}"
        if bad_yaml
        else f"{message}; `ansible-inventory --graph` says why"
    )
