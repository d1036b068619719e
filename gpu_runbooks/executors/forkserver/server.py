"""The warm process: `python -m gpu_runbooks.executors.forkserver.server FOLDER LISTENER [INVENTORY ...]`.

It runs no playbook itself, so each fork starts from the same clean state. It ends when its standard input closes.
"""

from __future__ import annotations

import atexit
import fcntl
import gc
import marshal
import os
import select
import shutil
import signal
import socket
import sys
from typing import NoReturn

from ... import heap
from . import loading


def main(folder: str, listener_number: str, *inventory: str) -> None:
    listener = socket.socket(fileno=int(listener_number))
    gc.disable()
    loading.load(folder, inventory)
    # Parsing a large inventory leaves more garbage than inventory.
    heap.give_back()
    # Or else each fork's first collection would copy every page.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        with listener.accept()[0] as line:
            if os.fork() == 0:
                listener.close()
                _play(line)
    shutil.rmtree(folder, ignore_errors=True)


def _play(line: socket.socket) -> NoReturn:
    # What is registered so far would remove the warm process's own files.
    atexit._clear()
    try:
        status = loading.play(_take_over(line))
        atexit._run_exitfuncs()
        sys.stdout.flush()
        line.send(bytes([status]))
    finally:
        os._exit(0)


def _take_over(line: socket.socket) -> list[str]:
    """Becomes what the other end would have been. Gives its command line."""
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for stream, handed in enumerate(socket.recv_fds(line, 1, 3)[1]):
        os.dup2(handed, stream)
        os.close(handed)
    with line.makefile("rb") as request:
        command, environment = marshal.load(request)
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    sys.argv = list(command)
    # When the other end closes, the kernel sends SIGIO, which ends this process as a kill would.
    fcntl.fcntl(line, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(line, fcntl.F_SETFL, os.O_ASYNC)
    # A task's worker must not keep the line open, or our own death would go unnoticed.
    os.register_at_fork(after_in_child=line.close)
    # This fails if it has closed already.
    line.send(b"+")
    return sys.argv


if __name__ == "__main__":
    main(*sys.argv[1:])
