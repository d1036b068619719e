"""The fast module's part on the node: imports a step from memory, runs it and prints its result."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import json
import marshal
import os
import sys
import zlib
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Mapping, Sequence


class Importer:
    def __init__(self, magic: bytes, files: Mapping[str, Sequence[bytes]]) -> None:
        """`files` holds each module's source and bytecode. Only a Python with this `magic` can run the bytecode."""
        self._files = files
        self._can_use_bytecode = magic == importlib.util.MAGIC_NUMBER
        self._packages = {name[:end] for name in files for end, letter in enumerate(name) if letter == "."}

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name in self._files or name in self._packages:
            return ModuleSpec(name, self, is_package=name in self._packages)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None: ...

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in self._packages:
            return
        source, bytecode = self._files[module.__name__]
        if self._can_use_bytecode:
            exec(marshal.loads(zlib.decompress(bytecode)), vars(module))
        else:
            exec(compile(zlib.decompress(source), module.__name__, "exec", dont_inherit=True), vars(module))


def run(magic: bytes, files: Mapping[str, Sequence[bytes]], request: str) -> None:
    module, parameters, check_mode = json.loads(request)
    sys.meta_path.insert(0, Importer(magic, files))
    # Imports create many objects and no garbage, so collecting would only cost time.
    gc.disable()
    step = importlib.import_module(module).STEP
    gc.freeze()
    gc.enable()
    # The result starts a new line, in case a login script has printed text without one.
    print(f"\n{json.dumps({'result': step.answer(parameters, check_mode)})}", flush=True)
    os._exit(0)
