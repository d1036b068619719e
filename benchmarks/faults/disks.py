"""Small disks in memory that can be filled without harm. Only this run's processes see them."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

_MARK = "FAULT_RUN_IS_PRIVATE"


def are_private() -> bool:
    return _MARK in os.environ


def start_again_in_private() -> NoReturn:
    """With mounts and process ids of its own, so that nothing outlasts the run. The shell collects the orphans."""
    as_root = ["--map-root-user"] if os.geteuid() else []
    unshare = ["unshare", *as_root, "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    os.execvpe(unshare[0], [*unshare, "sh", "-c", '"$@"; exit', "sh", *sys.orig_argv], {**os.environ, _MARK: "1"})


@contextlib.contextmanager
def mounted(folder: Path, megabytes: int) -> Iterator[None]:
    """Afterwards the folder is a plain one, with what was on the disk."""
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "none", folder], check=True)
    try:
        yield
    finally:
        copy = tempfile.mkdtemp(dir=folder.parent)
        shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("tmp"), dirs_exist_ok=True)
        subprocess.run(["umount", "--lazy", folder], check=True)
        Path(copy).replace(folder)


def fill(folder: Path) -> Path:
    """Gives the file that takes all the room."""
    filler = folder / "filler"
    with filler.open("xb") as stream:
        while free := shutil.disk_usage(folder).free:
            # It fails if someone has written since, and then there is less to fill.
            with contextlib.suppress(OSError):
                os.posix_fallocate(stream.fileno(), filler.stat().st_size, free)
    return filler
