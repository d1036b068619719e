"""For a lab node's Python, which would compile each packed source twice in every task."""

import hashlib
import marshal
import os
import zipimport
from pathlib import Path


def keep_in(folder):
    compile_source = zipimport._compile_source

    def compile_once(name, source):
        kept = Path(folder, hashlib.sha256(source).hexdigest())
        if not kept.exists():
            draft = kept.with_suffix(f".{os.getpid()}")
            draft.write_bytes(marshal.dumps(compile_source(name, source)))
            draft.replace(kept)
        return marshal.loads(kept.read_bytes())

    zipimport._compile_source = compile_once
