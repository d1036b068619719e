"""The command that ansible-runner starts: `handover.py FOLDER ansible-playbook ARGUMENTS`.

It passes its terminal and command line to the fork server and exits with the playbook's status. Killing either one
ends the other. With no fork server, it becomes an ordinary ansible-playbook. It imports little, so it starts quickly.
"""

import _socket
import array
import marshal
import os
import signal
import sys


def address(opened_folder: int) -> str:
    """The socket's path through an open folder, because a socket path is limited to 107 bytes."""
    return f"/proc/self/fd/{opened_folder}/socket"


def main(folder: str, *command: str) -> None:
    # The runner's death closes the terminal, and the resulting SIGHUP must end the playbook.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(address(os.open(folder, os.O_PATH)))
        connection.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array.array("i", (0, 1, 2)))])
        connection.sendall(marshal.dumps((command, dict(os.environ))))
        has_started = bool(connection.recv(1))
    except OSError:
        has_started = False
    if not has_started:
        print("[WARNING]: No fork server is running, so this playbook starts slowly.", flush=True)
        os.execvp(command[0], command)
    if status := connection.recv(1):
        os._exit(status[0])
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
