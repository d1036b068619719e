"""Runs one of the collection's playbooks through ansible-runner."""

from __future__ import annotations

import json
import shlex
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from ansible_runner import Runner, RunnerConfig
from ptyprocess import PtyProcess

from ..inventory import ansible
from ..inventory.cache import Fingerprint
from ..settings import Settings
from .executor import Executor, Play, PlayObserver, PlayResult
from .forkserver.process import ForkServer

# ansible-runner sets these itself, which would override the site's ansible.cfg and turn host key checks off.
_THE_SITES_OWN = ("ANSIBLE_HOST_KEY_CHECKING", "ANSIBLE_CALLBACK_PLUGINS")
# Ansible reads these as it is imported, so the warm process needs them from its start.
_RUNNERS_OWN = {"ANSIBLE_STDOUT_CALLBACK": "awx_display", "ANSIBLE_RETRY_FILES_ENABLED": "False"}
# Nobody is there to answer, so a prompt fails at once.
_ANSWERS = {r"continue connecting.*\? $": "no", r"(?i)(password|passphrase)[^\n]*: $": ""}


# It would sleep 0.1 s after each playbook, for a child that ansible-runner has already seen end.
PtyProcess.delayafterclose = property(lambda _: 0, lambda _, __: None)


@dataclass
class LocalExecutor:
    """The executor that is this machine."""

    outlives_runner: ClassVar[bool] = False

    settings: Settings
    closing: threading.Event = field(default_factory=threading.Event)
    _warm: ForkServer | None = field(default=None, init=False)
    _replacing: threading.Lock = field(default_factory=threading.Lock, init=False)

    def run(self, play: Play, observer: PlayObserver) -> PlayResult:
        played, warm = PlayResult(), self._warm_process()
        with tempfile.TemporaryDirectory(prefix="play-", dir=warm.folder) as scratch:
            config = self._configure(warm, Path(scratch), play)

            def on_event(event: Mapping[str, Any]) -> bool:
                # It lists the whole environment, secrets included, and a kill would leave it behind.
                Path(config.artifact_dir, "command").unlink(missing_ok=True)
                played.note(event, observer)
                return False

            runner = Runner(
                config,
                event_handler=on_event,
                cancel_callback=lambda: self.closing.is_set() or observer.should_stop(),
            )
            status, code = runner.run()
            played.output = Path(config.artifact_dir, "stdout").read_text(encoding="utf-8", errors="replace")
        played.timed_out = status == "timeout"
        played.killed = not played.timed_out and (status == "canceled" or code is None or code < 0)
        return played

    def rejoin(self, key: str, observer: PlayObserver) -> None:
        """A playbook ends with the process that started it."""

    def get_ready(self) -> None:
        self._warm_process()

    def _warm_process(self) -> ForkServer:
        with self._replacing:
            site = Fingerprint.of(self.settings)
            if not (self._warm and self._warm.is_good_for(site)):
                inventory = self.settings.inventory if site.is_static else []
                self._warm = ForkServer(ansible.environment(self.settings) | _RUNNERS_OWN, inventory, site)
            return self._warm

    def _configure(self, warm: ForkServer, scratch: Path, play: Play) -> Any:
        own = {"runbook_group": self.settings.group, "runbook_rma_dir": str(self.settings.rma_dir)}
        (scratch / "variables.json").write_text(json.dumps({**own, **play.variables}))
        (scratch / "limit").write_text("\n".join(play.nodes))
        arguments = [f"--limit=@{scratch}/limit", f"--extra-vars=@{scratch}/variables.json", *["--check"] * play.check]
        environment = ansible.environment(self.settings)
        config = RunnerConfig(
            private_data_dir=str(scratch),
            project_dir=str(Path.cwd()),
            playbook=str(warm.folder / f"{play.playbook}.yml"),
            cmdline=shlex.join([*ansible.arguments(self.settings), *arguments]),
            envvars=environment,
            passwords=dict(_ANSWERS),
            settings={"pexpect_timeout": 0.2},
            timeout=self.settings.playbook_timeout,
            fact_cache_type=None,
            quiet=True,
        )
        config.prepare()
        for variable in _THE_SITES_OWN:
            del config.env[variable]
        config.env.update(environment | _RUNNERS_OWN)
        config.command = warm.wrap(config.command)
        return config


def executor_of(settings: Settings) -> Executor:
    if settings.awx is None:
        return LocalExecutor(settings)
    # Imported here because most sites have no use for its HTTP client.
    from ..executors.awx.executor import AwxExecutor

    return AwxExecutor(settings)
