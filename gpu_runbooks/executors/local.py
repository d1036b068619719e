"""Runs one of the collection's playbooks through ansible-runner."""

from __future__ import annotations

import json
import shlex
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar

from ansible_runner import Runner, RunnerConfig

from ..inventory import ansible
from ..inventory.cache import Fingerprint
from ..settings import Settings
from .executor import Executor, Play, PlayObserver, PlayResult
from .forkserver.process import ForkServer, skip_pty_close_delay

# ansible-runner sets these itself, which would override the site's ansible.cfg and turn host key checks off.
_LEFT_TO_THE_SITE = ("ANSIBLE_HOST_KEY_CHECKING", "ANSIBLE_CALLBACK_PLUGINS")
# Ansible reads these as it is imported, so the fork server needs them from its start.
_RUNNER_ENVIRONMENT = {"ANSIBLE_STDOUT_CALLBACK": "awx_display", "ANSIBLE_RETRY_FILES_ENABLED": "False"}
# Playbooks run unattended, so these answers make a prompt fail at once.
_PROMPT_ANSWERS = {r"continue connecting.*\? $": "no", r"(?i)(password|passphrase)[^\n]*: $": ""}


@dataclass
class LocalExecutor:
    """Runs playbooks on this machine."""

    outlives_runner: ClassVar[bool] = False

    settings: Settings
    closing: threading.Event = field(default_factory=threading.Event)
    _server: ForkServer | None = field(default=None, init=False)
    _server_lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def __post_init__(self) -> None:
        skip_pty_close_delay()

    def run(self, play: Play, observer: PlayObserver) -> PlayResult:
        result, server = PlayResult(), self._current_server()
        with tempfile.TemporaryDirectory(prefix="play-", dir=server.folder) as scratch:
            config = self._configure(server, Path(scratch), play)

            def on_event(event: Mapping[str, Any]) -> bool:
                # This file lists the whole environment, secrets included, and would outlive a killed runner.
                Path(config.artifact_dir, "command").unlink(missing_ok=True)
                result.note(event, observer)
                return False

            runner = Runner(
                config,
                event_handler=on_event,
                cancel_callback=lambda: self.closing.is_set() or observer.should_stop(),
            )
            status, code = runner.run()
            result.output = Path(config.artifact_dir, "stdout").read_text(encoding="utf-8", errors="replace")
        result.timed_out = status == "timeout"
        result.killed = not result.timed_out and (status == "canceled" or code is None or code < 0)
        return result

    def rejoin(self, key: str, observer: PlayObserver) -> None:
        """There is nothing to rejoin: a local playbook ends with the runner that started it."""

    def runs_of_others(self, since: datetime) -> list[Any]:
        """A playbook that is run by hand reports itself."""
        return []

    def get_ready(self) -> None:
        self._current_server()

    def _current_server(self) -> ForkServer:
        with self._server_lock:
            site = Fingerprint.of(self.settings)
            if not (self._server and self._server.is_current(site)):
                inventory = self.settings.inventory if site.is_static else []
                self._server = ForkServer(ansible.environment(self.settings) | _RUNNER_ENVIRONMENT, inventory, site)
            return self._server

    def _configure(self, server: ForkServer, scratch: Path, play: Play) -> Any:
        """The only place that edits the environment and the command that ansible-runner has prepared."""
        settings = self.settings
        defaults = {
            "runbook_group": settings.group,
            "runbook_rma_dir": str(settings.rma_dir),
            "runbook_by_runner": True,
        }
        (scratch / "variables.json").write_text(json.dumps({**defaults, **play.variables}))
        (scratch / "limit").write_text("\n".join(play.nodes))
        arguments = [f"--limit=@{scratch}/limit", f"--extra-vars=@{scratch}/variables.json", *["--check"] * play.check]
        arguments += [f"--forks={play.forks}"] * bool(play.forks)
        environment = ansible.environment(self.settings)
        config = RunnerConfig(
            private_data_dir=str(scratch),
            project_dir=str(Path.cwd()),
            playbook=str(server.folder / f"{play.playbook}.yml"),
            cmdline=shlex.join([*ansible.arguments(self.settings), *arguments]),
            envvars=environment,
            passwords=dict(_PROMPT_ANSWERS),
            timeout=self.settings.playbook_timeout,
            fact_cache_type=None,
            quiet=True,
        )
        config.prepare()
        for variable in _LEFT_TO_THE_SITE:
            del config.env[variable]
        config.env.update(environment | _RUNNER_ENVIRONMENT)
        # How often a stop is checked for. prepare() resets it to 5 s, whatever `settings` was given.
        config.pexpect_timeout = 0.2
        config.command = server.wrap(config.command)
        return config


def executor_of(settings: Settings) -> Executor:
    if settings.awx is None:
        return LocalExecutor(settings)
    # Imported here because most sites do not use AWX, and its HTTP client is slow to import.
    from ..executors.awx.executor import AwxExecutor

    return AwxExecutor(settings)
