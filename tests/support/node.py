"""Takes a lab node through the life cycle's Python in this process, which is far quicker than Ansible."""

import contextlib
import ctypes
import json
import secrets
import time

import pynvml
import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions import (
    external,
    fence_step,
    preconditions,
    reload,
    reset,
    restart,
    service_restart,
)
from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.base.probe import Probe, Report
from ansible_collections.gpu.runbooks.plugins.module_utils.components import collect
from ansible_collections.gpu.runbooks.plugins.module_utils.components.nvidia import nvml
from ansible_collections.gpu.runbooks.plugins.module_utils.evidence import holders, kernel_log
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import conclusion, inspection, precheck, validation
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.drain import Drain
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.fence import Fence, Policy
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason, Stop
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from ansible_collections.gpu.runbooks.plugins.module_utils.model.settings import Settings
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.no_scheduler import NoScheduler
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.slurm import Slurm
from ansible_collections.gpu.runbooks.plugins.module_utils.slurm_check import program
from gpu_runbooks.lab.standins import disk, loader, programs
from gpu_runbooks.lab.standins.machine import Refusal

_spawn = host.run


@contextlib.contextmanager
def stops(reason, saying=None):
    with pytest.raises(Stop, match=saying) as stop:
        yield
    assert stop.value.reason is reason, stop.value.message


def drain(fence):
    """The rounds of roles/runbook/tasks/steps/drain_round.yml. Whether any work was moved."""
    changed = Drain(fence).advance()
    while fence.run.drain_started_at:
        changed |= Drain(fence).advance()
    return changed


def restart_job(fence, job_id=""):
    fence_step.choose_job(fence, job_id)
    fence_step.restart_job(fence)
    if fence.run.drain_started_at:
        fence_step.restart_job(fence)


def write(node, files):
    for name, text in files.items():
        (node.root / name).parent.mkdir(parents=True, exist_ok=True)
        (node.root / name).write_text(f"{text}\n")


def pass_time(node, seconds):
    write(node, {"proc/uptime": f"{host.uptime() + seconds} 0"})


class FinishedProbe:
    def __init__(self, work):
        self._report = Report([])
        try:
            self._report.items.extend(work())
        except Exception as error:
            self._report.error = str(error) or type(error).__name__

    def report(self):
        return self._report


class Node:
    def __init__(self, lab, monkeypatch):
        self.lab, self.folder = lab, lab.node("gpu01")
        self.root, self.patch = self.folder / "root", monkeypatch
        monkeypatch.setenv("GPU_RUNBOOKS_ROOT", str(self.root))
        monkeypatch.setenv("PATH", str(lab.folder / "bin"))
        monkeypatch.setattr(ctypes, "CDLL", loader.load)
        monkeypatch.setattr(pynvml, "CDLL", loader.load)
        monkeypatch.setattr(host, "run", self._run)
        for module in (collect, holders, kernel_log):
            monkeypatch.setattr(module, "Probe", self._probe)
        monkeypatch.setattr(kernel_log, "read_journal", self._read_journal)
        self.settings = Settings(holder_grace=0, settle_timeout=0, xid_stale_after=0, burn_in_level="quick")
        self.policy = Policy(adopt=["NHC: *"], drain_deadline=0, timeout=5, checkpoint_grace=0)
        self.scheduler = Slurm("gpu01", 30) if self.machine.scheduler == "slurm" else NoScheduler([], 30)
        self.last_run = self.backup = None

    def _run(self, argv, timeout, **options):
        """Saves starting a process for each stand-in, unless the test is about a slow one."""
        if self._is_slow:
            return _spawn(argv, timeout, **options)
        try:
            return host.Command(argv, 0, programs.execute(self.lab.folder, *argv))
        except Refusal as refusal:
            return host.Command(argv, refusal.status, refusal.text)

    def _probe(self, work, timeout):
        """Saves a fork of this large process for each source. NVML still gets one, since it keeps global state."""
        return Probe(work, timeout) if work is nvml.read_gpus or self._is_slow else FinishedProbe(work)

    @property
    def _is_slow(self):
        machine = self.machine
        return machine.delays or machine.driver_hangs

    def _read_journal(self, formats=()):
        entries = programs.execute(self.lab.folder, "journalctl").splitlines()
        yield kernel_log.fold((kernel_log.journal_message(json.loads(entry)) for entry in entries), formats)

    @property
    def machine(self):
        return disk.load(self.folder)

    @property
    def truth(self):
        return self.lab.show()["gpu01"]

    def change(self):
        return disk.change(self.folder)

    def inject(self, *faults, gpu=3):
        for fault in faults:
            self.lab.inject("gpu01", fault, gpu)

    def use_real_processes(self):
        """For a test of a timeout or of a real program. Any delay has that effect, and no command matches this one."""
        with self.change() as machine:
            machine.delays["nothing"] = 0

    def reboot(self):
        with self.change() as machine:
            machine.boot_id = machine.boot_id[:-4] + secrets.token_hex(2)
            machine.booted_at, machine.kernel_log = time.time() - 60, [(1, "Linux version 6.8")]
            for gpu in machine.gpus:
                gpu.wedged, gpu.lost, gpu.recovery_action = False, False, 0

    def inspect(self, check_mode=False):
        run = Run("investigate")
        self.last_run = run
        self.snapshot = inspection.investigate(run, self.settings, None, check_mode)
        return run.diagnosis

    def fired_rules(self):
        return [it.rule or it.check for it in self.inspect().findings]

    def slurm_check(self, hook="prolog", **options):
        return program.check(hook, "gpu01", program.Options(settings=self.settings, **options))

    def new_run(self, incident=None, force=False, runbook="gpu_reset"):
        self.last_run = Run(runbook, secrets.token_hex(4), incident or secrets.token_hex(2), force)
        return self.last_run

    def begin(self, run=None, **request):
        run = run or self.new_run()
        self.snapshot = precheck.begin(run, precheck.Request(**request), self.settings, check_mode=False)
        return run

    def fence(self, run):
        return Fence(self.scheduler, run, self.policy)

    def drain(self, run):
        return drain(self.fence(run))

    def fenced(self, run=None, **request):
        run = self.begin(run, **request)
        self.fence(run).apply()
        return run

    def reset(self, run):
        plan = reset.prepare(run, self.settings)
        if plan:
            self.drain(run)
            reset.perform(run, plan, self.settings)

    def reload(self, run):
        snapshot = reload.prepare(run, self.settings)
        if snapshot:
            self.drain(run)
            reload.perform(run, snapshot, self.settings)

    def restart(self, run):
        if restart.prepare(run, self.settings):
            self.backup = restart.Backup.from_dict(restart.Backup.take(run).to_dict())
            self.fence(run).apply("restarting")
            restart.issue(run, self.settings, by_bmc=run.runbook == "power_cycle")
            if run.runbook == "power_cycle":
                with self.change() as machine:
                    machine.boot(cold=True)

    def await_boot(self, run):
        down_for = time.time() - run.down_since
        if not restart.resume_after_boot(run, self.settings, None, "restarted", down_for, self.backup):
            raise Stop(Reason.BOOT_TIMED_OUT, "It is still in its old boot.")
        self.fence(run).apply()

    def act(self, run):
        retire = self.reload if preconditions.needs_reload(run.diagnosis) else self.reset
        acts = {"gpu_reset": self.reset, "driver_reload": self.reload, "page_retirement": retire}
        acts["service_restart"] = lambda run: service_restart.perform(run, self.settings)
        acts["return_to_service"] = lambda run: external.accept_visit(run, self.settings)
        acts.get(run.runbook, self.restart)(run)

    def repair(self, incident=None, force=False, runbook="gpu_reset", **request):
        """The order of roles/runbook/tasks/main.yml. Gives the reason code."""
        run, failure = self.new_run(incident, force, runbook), {}
        try:
            self.begin(run, **request)
            if run.acts:
                preconditions.require(run, self.snapshot, self.settings)
            self.fence(run).apply()
            if run.ledger_error:
                raise Stop(Reason.LEDGER_UNUSABLE, run.ledger_error)
            self.drain(run)
            if run.acts:
                self.act(run)
            if run.awaits_boot:
                self.await_boot(run)
            validation.validate(run, self.settings)
            self.fence(run).release()
        except Stop as stop:
            failure = stop.as_result()
        self.outcome = conclusion.conclude("gpu01", run, failure, "", check_mode=False)
        self.message = self.outcome.message
        if run.epoch or not run.ledger_error:
            conclusion.finish(run, self.outcome.reason, self.settings)
        return self.outcome.reason

    def as_found(self):
        """What a repair must put back."""
        machine = self.machine
        gpus = [
            (gpu.persistence, gpu.power_limit, gpu.mig, sorted(gpu.mig_instances, key=lambda part: part["start"]))
            for gpu in machine.gpus
        ]
        return machine.services, sorted(machine.modules), gpus
