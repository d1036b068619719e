"""A throw-away host to deploy to: namespaces in which every change lands in memory, with stand-ins for systemd.

Run as a program, this file is the stand-in for systemctl, useradd or groupadd, by the name that it is called.
"""

import os
import pwd
import select
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

UNITS = Path("/etc/systemd/system")
UNIT = UNITS / "gpu-runbooks.service"
CALLS = Path("/run/calls")
LOG = Path("/run/service.log")
CHANGEABLE = ("/etc", "/opt", "/usr", "/var/cache", "/var/lib", "/var/log")
_ID = 64_123


class Host:
    def __init__(self, pid):
        self.enter = ["nsenter", f"--mount=/proc/{pid}/ns/mnt", f"--pid=/proc/{pid}/ns/pid_for_children", "--"]

    def run(self, *argv):
        done = subprocess.run([*self.enter, *map(str, argv)], capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def calls(self):
        """What was asked of the stand-ins since the last time."""
        return self.run("sh", "-c", f"cat {CALLS}; : >{CALLS}").split()

    def changes(self):
        """Every file that was written in the changeable folders."""
        uppers = (f"/run/layers{folder}/upper" for folder in CHANGEABLE)
        return sorted(self.run("find", *uppers, "-mindepth", 1, "-type", "f", "-printf", "%p %C@\n").splitlines())


@contextmanager
def host(readable):
    """readable: paths that the service's user must reach, even if they are in root's home."""
    closed = {str(it) for path in readable for it in (path, *path.parents) if not it.stat().st_mode & 1}
    script = ["umask 022", "mount -t tmpfs -o mode=755 tmpfs /run", f"touch {CALLS}"]
    for folder in (*CHANGEABLE, *sorted(closed)):
        layer = shlex.quote(f"/run/layers{folder}")
        options = f"lowerdir={shlex.quote(folder)},upperdir={layer}/upper,workdir={layer}/work"
        script += [
            f"mkdir -p {layer}/upper {layer}/work",
            f"mount -t overlay -o {options} overlay {shlex.quote(folder)}",
        ]
    script += [f"(echo '#!{sys.executable}'; cat {shlex.quote(__file__)}) >/run/standin", "chmod +x /run/standin"]
    # Over the real ones, so that those cannot be reached.
    script += [
        f"mount --bind /run/standin {it}" for it in ("/bin/systemctl", "/usr/sbin/useradd", "/usr/sbin/groupadd")
    ]
    argv = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    # It ends, and takes its processes along, when its input is closed.
    with subprocess.Popen([*argv, "\n".join([*script, "echo ready", "read _ || true"])], **pipes) as holder:
        assert holder.stdout.readline() == b"ready\n", "the namespaces could not be made; this needs root"
        yield Host(holder.pid)


def _append(path, line):
    with Path(path).open("a") as file:
        print(line, file=file)


def _files(name):
    """The unit's own file, and then its drop-ins."""
    own = [file for file in (UNITS / name, Path("/usr/lib/systemd/system", name)) if file.exists()][:1]
    return own and [*own, *sorted(UNITS.glob(f"{name}.d/*.conf"))]


def _start(name):
    lines = (line for file in _files(name) for line in file.read_text().splitlines())
    unit = dict(line.split("=", 1) for line in lines if "=" in line)
    user = pwd.getpwnam(unit.get("User", "root"))
    environment = dict(it.split("=", 1) for it in shlex.split(unit.get("Environment", "")))
    with LOG.open("a") as log:
        child = subprocess.Popen(
            shlex.split(unit["ExecStart"]),
            user=user.pw_uid,
            group=user.pw_gid,
            extra_groups=[],
            cwd=unit.get("WorkingDirectory", "/"),
            env={"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": user.pw_dir, **environment},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    return child.pid


def _systemctl(verb, *arguments):
    name = next((it.removesuffix(".service") + ".service" for it in arguments if not it.startswith("-")), "")
    pid, enabled = Path(f"/run/{name}.pid"), Path(f"/run/{name}.enabled")
    if verb == "show":
        print(f"LoadState={'loaded' if _files(name) else 'not-found'}")
        print(f"ActiveState={'active' if pid.exists() else 'inactive'}")
        return 0
    if verb == "is-enabled":
        print("enabled" if enabled.exists() else "disabled")
        return 0 if enabled.exists() else 1
    if verb == "is-active":
        return 0 if pid.exists() else 3
    _append(CALLS, verb)
    if verb == "enable":
        enabled.touch()
    if verb == "reload":
        os.kill(int(pid.read_text()), signal.SIGHUP)
    if verb == "restart" and pid.exists():
        process = os.pidfd_open(int(pid.read_text()))
        signal.pidfd_send_signal(process, signal.SIGTERM)
        select.select([process], [], [])
    if verb in ("start", "restart"):
        pid.write_text(str(_start(name)))
    return 0


def _main(program, *arguments):
    if program == "systemctl":
        return _systemctl(*arguments)
    _append(CALLS, program)
    if program == "groupadd":
        return _append("/etc/group", f"{arguments[-1]}:x:{_ID}:")
    home, shell = (arguments[arguments.index(option) + 1] for option in ("-d", "-s"))
    return _append("/etc/passwd", f"{arguments[-1]}:!:{_ID}:{_ID}::{home}:{shell}")


if __name__ == "__main__":
    sys.exit(_main(Path(sys.argv[0]).name, *sys.argv[1:]))
