"""The fork server's main loop: `python -m gpu_runbooks.executors.forkserver.server FOLDER LISTENER [INVENTORY ...]`.

The server runs no playbook itself, so each fork starts from the same clean state. It exits when standard input closes.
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
    # Otherwise each fork's first garbage collection would copy every memory page.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                listener.close()
                _play(connection)
    shutil.rmtree(folder, ignore_errors=True)


def _play(connection: socket.socket) -> NoReturn:
    # The inherited exit handlers would delete the fork server's temporary files.
    atexit._clear()
    try:
        status = loading.play(_take_over(connection))
        atexit._run_exitfuncs()
        sys.stdout.flush()
        connection.send(bytes([status]))
    finally:
        os._exit(0)


def _take_over(connection: socket.socket) -> list[str]:
    """Adopts the terminal and environment of the handover process, and returns its command line."""
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for stream, handed in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(handed, stream)
        os.close(handed)
    with connection.makefile("rb") as request:
        command, environment = marshal.load(request)
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    sys.argv = list(command)
    # When the handover process dies, the kernel sends SIGIO, which kills this playbook.
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    # A task's worker must not keep the connection open, or the handover would miss this playbook's death.
    os.register_at_fork(after_in_child=connection.close)
    # This send fails if the handover process died before SIGIO was set up.
    connection.send(b"+")
    return sys.argv


if __name__ == "__main__":
    main(*sys.argv[1:])
