"""What ansible-runner starts: `handover.py FOLDER ansible-playbook ARGUMENTS`. It imports little, to start at once.

It hands its terminal and its command line to the warm process, and then lives and dies with the playbook.
"""

import _socket
import array
import marshal
import os
import signal
import sys


def address(opened_folder: int) -> str:
    """A socket's path may be only 107 bytes long."""
    return f"/proc/self/fd/{opened_folder}/socket"


def main(folder: str, *command: str) -> None:
    # A playbook ends with its runner, whose death closes the terminal.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    line = _socket.socket(_socket.AF_UNIX)
    try:
        line.connect(address(os.open(folder, os.O_PATH)))
        line.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array.array("i", (0, 1, 2)))])
        line.sendall(marshal.dumps((command, dict(os.environ))))
        has_begun = bool(line.recv(1))
    except OSError:
        has_begun = False
    if not has_begun:
        print("[WARNING]: The warm process has ended, so this playbook starts slowly.", flush=True)
        os.execvp(command[0], command)
    if status := line.recv(1):
        os._exit(status[0])
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
