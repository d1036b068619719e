"""A real Slurm in a folder. Its nodes are gpu01 and, on request, gpu02 and so on."""

import getpass
import os
import socket
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.commands import execute, until
from tests.support.servers import Daemons, free_port

_CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={controller_port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MessageTimeout=3
MailProg=/bin/true
RebootProgram=/bin/true
{nodes}
PartitionName=gpu Nodes=ALL Default=YES
"""
_NODE = "NodeName={} NodeHostname=localhost NodeAddr=127.0.0.1 Port={} CPUs=4"


class Cluster(Daemons):
    def __init__(self, folder, nodes=1):
        assert socket.gethostname() == "localhost", "run this under .ci/isolated, so that Slurm has only loopback"
        self.names = [f"gpu{number:02}" for number in range(1, nodes + 1)]
        self.variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        super().__init__(folder, {**os.environ, **self.variables})

    def start(self):
        folder = self.folder
        nodes = "\n".join(_NODE.format(name, free_port()) for name in self.names)
        ports = {"controller_port": free_port(), "nodes": nodes}
        (folder / "slurm.conf").write_text(_CONFIG.format(folder=folder, user=getpass.getuser(), **ports))
        self.run("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
        self.spawn(
            "munged", "--foreground", "--force", *(f"--{name}={folder}/munge.{it}" for name, it in files.items())
        )
        until((folder / "munge.sock").exists)
        self.spawn("slurmctld", "-D")
        self.spawn("slurmd", "-D", "-N", "gpu01")
        for name in self.names[1:]:
            self.spawn("slurmd", "-D", "-N", name, known_as=f"slurmd-{name}")
        until(self.is_idle)

    def is_idle(self):
        return execute("scontrol", "show", "node", env=self.environment).stdout.count("State=IDLE ") == len(self.names)

    def update(self, *settings, node="gpu01"):
        self.run("scontrol", "update", f"NodeName={node}", *settings)

    def node(self, name="gpu01"):
        """State and reason by sinfo, which the product does not use."""
        return tuple(self.run("sinfo", "--noheader", "--Node", f"--nodes={name}", "--format=%T|%E").split("|", 1))

    def feign_reboot(self):
        self.stop("slurmd")
        time.sleep(3)  # Slurm sees a reboot only if the boot is later than the last answer, in whole seconds.
        self.spawn("slurmd", "-D", "-b", "-N", "gpu01")
        until(lambda: "unexpectedly rebooted" in (self.folder / "slurmctld.log").read_text())
        time.sleep(2)  # Its idea of the boot time can be a second late, which after a release would be another reboot.

    def start_job(self, *options, prelude=":"):
        """It runs until finish_job."""
        script = f"{prelude}; while [ ! -e finish ] && [ -e slurm.conf ]; do sleep 0.2; done; touch finished"
        job = self.run("sbatch", "--parsable", *options, f"--wrap={script}")
        until(lambda: self.run("squeue", "--noheader", f"--jobs={job}", "--format=%T") == "RUNNING")
        return job

    def finish_job(self):
        (self.folder / "finish").touch()


@contextmanager
def running(nodes=1):
    # Not under tmp_path, which is too long for a socket's name. A job's step may still write as it is removed.
    with tempfile.TemporaryDirectory(prefix="slurm-", ignore_cleanup_errors=True) as folder:
        cluster = Cluster(Path(folder), nodes)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()
