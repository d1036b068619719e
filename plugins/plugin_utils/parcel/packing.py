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

from ...module_utils.base.outcome import Reason, Stop

PLUGINS = Path(__file__).parents[2]
PACKAGE = __name__.rsplit(".", 3)[0]
_RESULT = '{"result": '


def script(module: str, parameters: Mapping[str, Any], check_mode: bool) -> bytes:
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
        f"exec({Path(__file__).with_name('opening.py').read_bytes()!r})",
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
    bytecode = marshal.dumps(SourceFileLoader(name, str(file)).get_code(name))  # type: ignore[arg-type]
    return tuple(base64.b64encode(zlib.compress(part, 1)) for part in (file.read_bytes(), bytecode))
