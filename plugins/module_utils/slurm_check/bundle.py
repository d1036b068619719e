"""Packs the check, with the very modules that the runbooks use, into one file that Python can run."""

from __future__ import annotations

import importlib.util
import inspect
import io
import marshal
import sys
import zipfile
from pathlib import Path, PurePosixPath

from ..evidence.libnvml import nvml
from . import program

_PACKAGE = "gpu_runbooks_check"
_MAIN = f"import sys\n\nfrom {_PACKAGE}.slurm_check.program import main\n\nsys.exit(main())\n"
# The flags of bytecode that is not compared with its source, and the room for that source's hash.
_UNCHECKED = (1).to_bytes(4, "little") + bytes(8)


def sources() -> dict[str, str]:
    """By their names in the archive. Ansible has brought along just what this module imports."""
    root = program.__name__.rsplit(".", 2)[0]
    found = {"__main__.py": _MAIN, "pynvml.py": inspect.getsource(nvml)}
    for name, module in sorted(sys.modules.items()):
        if name.startswith(f"{root}.") and not hasattr(module, "__path__"):
            path = PurePosixPath(_PACKAGE, *name[len(root) + 1 :].split(".")).with_suffix(".py")
            found[str(path)] = inspect.getsource(module)
            found.update({f"{folder}/__init__.py": "" for folder in list(path.parents)[:-1]})
    return found


def is_current(archive: Path, wanted: dict[str, str]) -> bool:
    """By its sources, since the same source need not give the same bytecode."""
    try:
        with zipfile.ZipFile(archive) as packed:
            has = {name: packed.read(name).decode() for name in packed.namelist() if name.endswith(".py")}
            return has == wanted and packed.read("__main__.pyc").startswith(importlib.util.MAGIC_NUMBER)
    except (FileNotFoundError, KeyError, zipfile.BadZipFile):
        return False


def pack(wanted: dict[str, str]) -> bytes:
    """Compiling would take most of the check's second. A later Python passes the bytecode over for the source."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for name, source in wanted.items():
            code = compile(source, name, "exec", dont_inherit=True)
            packed.writestr(name, source)
            packed.writestr(f"{name}c", importlib.util.MAGIC_NUMBER + _UNCHECKED + marshal.dumps(code))
    return archive.getvalue()
