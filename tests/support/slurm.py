"""A real Slurm in a folder. Its nodes are gpu01 and, on request, gpu02 and so on.

It is the machine's own 22.05, or else the newer one that .ci/unpack-slurm has put in NEWER_SLURM.
"""

import getpass
import os
import re
import secrets
import socket
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.fence import Fence, Policy
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.slurm import Slurm
from tests.support.commands import execute, until
from tests.support.servers import Daemons, free_port, listens

_CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={controller_port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.sock,cred_expire={cred_expire}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
MessageTimeout=3
MailProg=/bin/true
RebootProgram=/bin/true
GresTypes=gpu
{nodes}
PartitionName=gpu Nodes=ALL Default=YES
"""
_NODE = "NodeName={} NodeHostname=localhost NodeAddr=127.0.0.1 Port={} CPUs=4 Gres=gpu:h100:8"
_UNTIL_FINISHED = "while [ ! -e finish ] && [ -e slurm.conf ]; do sleep 0.2; done; touch finished"
_ACCOUNTING = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort={port}
AccountingStoragePass={folder}/munge.sock
"""
_SLURMDBD = """\
AuthInfo=socket={folder}/munge.sock
DbdHost=localhost
DbdAddr=127.0.0.1
DbdPort={port}
PidFile={folder}/slurmdbd.pid
PluginDir={plugins}
SlurmUser={user}
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort={database_port}
"""


class Cluster(Daemons):
    def __init__(self, folder, nodes=1, *, newer=False):
        assert socket.gethostname() == "localhost", "run this under .ci/isolated, so that Slurm has only loopback"
        self.names = [f"gpu{number:02}" for number in range(1, nodes + 1)]
        self.variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        self.tree = Path(os.environ["NEWER_SLURM"]) if newer else None
        if self.tree:
            self.variables["PATH"] = f"{self.tree}/programs:{os.environ['PATH']}"
        super().__init__(folder, {**os.environ, **self.variables})

    def start(self, settings="", *, accounting=False, cred_expire=120):
        folder = self.folder
        self.run("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
        self.spawn(
            "munged", "--foreground", "--force", *(f"--{name}={folder}/munge.{it}" for name, it in files.items())
        )
        until((folder / "munge.sock").exists)
        nodes = "\n".join(_NODE.format(name, free_port()) for name in self.names)
        values = {"user": getpass.getuser(), "controller_port": free_port(), "cred_expire": cred_expire}
        config = _CONFIG.format(folder=folder, nodes=nodes, **values)
        if self.tree:
            config += f"PluginDir={self.tree}/plugins\n"
            (folder / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
        if accounting:
            config += self._start_accounting()
        (folder / "slurm.conf").write_text(f"{config}{settings}\n")
        for number in range(8):
            (folder / f"nvidia{number}").touch()
        (folder / "gres.conf").write_text(f"Name=gpu Type=h100 File={folder}/nvidia[0-7]\n")
        (folder / "state").mkdir()
        self.spawn("slurmctld", "-D", *["-i"] * bool(self.tree))
        for name in self.names:
            self.start_slurmd(name)
        until(self.is_idle)

    def start_slurmd(self, name, *options):
        if self.tree:
            options += ("-d", f"{self.tree}/programs/slurmstepd")
        self.spawn("slurmd", "-D", "-N", name, *options, known_as="slurmd" if name == "gpu01" else f"slurmd-{name}")

    def _start_accounting(self):
        """Gives the lines for slurm.conf."""
        folder, user, port, database_port = self.folder, getpass.getuser(), free_port(), free_port()
        (folder / "database").mkdir()
        self.spawn(
            *("mariadbd", "--no-defaults", f"--user={user}", f"--datadir={folder}/database", "--skip-grant-tables"),
            *(f"--socket={folder}/database.sock", "--bind-address=127.0.0.1", f"--port={database_port}"),
            *("--innodb-flush-log-at-trx-commit=0", "--innodb-log-file-size=8M"),
        )
        until(lambda: listens(database_port))
        (folder / "slurmdbd.conf").touch(0o600)
        (folder / "slurmdbd.conf").write_text(
            _SLURMDBD.format(
                folder=folder, user=user, port=port, database_port=database_port, plugins=self.tree / "plugins"
            )
        )
        self.spawn("slurmdbd", "-D")
        until(lambda: listens(port))
        return _ACCOUNTING.format(folder=folder, port=port)

    def use(self, monkeypatch):
        """Points the test's own process at it."""
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)

    def reset(self):
        """For the next test of a cluster that several share."""
        self.run("scancel", f"--user={getpass.getuser()}")
        until(lambda: not self.run("squeue", "--noheader"))
        for name in re.findall(r"^ReservationName=(\S+)", self.run("scontrol", "show", "reservations"), re.MULTILINE):
            self.run("scontrol", "delete", f"ReservationName={name}")
        for name in self.names:
            is_out = re.search("DRAIN|DOWN|FAIL", self.shown("State", name))
            self.update("Comment=", *["State=RESUME"] * bool(is_out), node=name)
        for file in ("finish", "finished", "ready", "ready1", "ready2", "checkpointed", "set", "undrained", "late"):
            (self.folder / file).unlink(missing_ok=True)
        until(self.is_idle)

    def is_idle(self):
        return execute("scontrol", "show", "node", env=self.environment).stdout.count("State=IDLE ") == len(self.names)

    def update(self, *settings, node="gpu01"):
        self.run("scontrol", "update", f"NodeName={node}", *settings)

    def node(self, name="gpu01"):
        """State and reason by sinfo, which the product does not use."""
        return tuple(self.run("sinfo", "--noheader", "--Node", f"--nodes={name}", "--format=%T|%E").split("|", 1))

    def shown(self, field, name="gpu01"):
        return re.search(rf"\b{field}=(\S*)", self.run("scontrol", "show", "node", name))[1]

    def states(self, job):
        """By the id of each of its tasks or components."""
        listed = self.run("squeue", "--noheader", "--array", "--states=all", f"--jobs={job}", "--format=%i %T")
        return dict(line.split() for line in listed.splitlines())

    def feign_reboot(self):
        self.stop("slurmd")
        time.sleep(3)  # Slurm sees a reboot only if the boot is later than the last answer, in whole seconds.
        started = self.shown("SlurmdStartTime")
        self.start_slurmd("gpu01", "-b")
        until(lambda: self.shown("SlurmdStartTime") != started)
        time.sleep(2)  # Its idea of the boot time can be a second late, which after a release would be another reboot.

    def start_job(self, *options, prelude=":"):
        """It runs until finish_job."""
        script = f"{prelude}; {_UNTIL_FINISHED}"
        job = self.run("sbatch", "--parsable", *options, f"--wrap={script}")
        until(lambda: set(self.states(job).values()) - {"COMPLETED"} == {"RUNNING"})
        return job

    def start_array(self, *options):
        """Task 1 has finished and task 2 runs on gpu02. Task 3, which has the array's own number, runs on gpu01."""
        self.update("State=DRAIN", "Reason=not yet")
        script = f"[ $SLURM_ARRAY_TASK_ID = 1 ] || {{ {_UNTIL_FINISHED}; }}"
        job = self.run("sbatch", "--parsable", "--array=1-3", "--cpus-per-task=3", *options, f"--wrap={script}")
        until(lambda: self.states(job)[f"{job}_2"] == "RUNNING")
        self.update("State=RESUME")
        until(lambda: self.states(job)[f"{job}_3"] == "RUNNING")
        return job

    def finish_job(self):
        (self.folder / "finish").touch()


@contextmanager
def running(nodes=1, settings="", *, newer=False, **options):
    # Not under tmp_path, which is too long for a socket's name. A job's step may still write as it is removed.
    with tempfile.TemporaryDirectory(prefix="slurm-", ignore_cleanup_errors=True) as folder:
        cluster = Cluster(Path(folder), nodes, newer=newer)
        try:
            cluster.start(settings, **options)
            yield cluster
        finally:
            cluster.stop()


def new_fence(runbook="gpu_reset", node="gpu01", **policy):
    """As a new run would have it."""
    run = Run(runbook, secrets.token_hex(4), "7", expires_at=time.time() + 600, validated=True)
    return Fence(Slurm(node, 20), run, Policy(**{"drain_deadline": 30, "timeout": 20, **policy}))
