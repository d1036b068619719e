"""The settings file as a whole."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

from pydantic import Field, PrivateAttr, SecretStr, field_validator

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.ladder import DRASTIC

from .. import documents
from ..errors import BadInput
from ..intake.signal import Runbook
from .awx import Awx
from .fields import ExistingPath, FilePath, Listed, MayBeEmpty, Seconds, Section
from .guards import FleetLimits, Mode, ModeRule, RackLimits
from .report import Report
from .service import Alertmanager, Notifications, Prometheus, Service
from .state_link import UNDER_HOME, StateLink

FORMAT = 1
TOKEN_VARIABLE = "GPU_RUNBOOKS_TOKEN"
DATABASE_VARIABLE = "GPU_RUNBOOKS_DATABASE_URL"
STATE_VARIABLE = "GPU_RUNBOOKS_STATE_DIR"
_USUAL_FILES = (Path("gpu-runbooks.yml"), Path("/etc/gpu-runbooks/config.yml"))


def _default_state_dir() -> Path:
    if named := os.environ.get(STATE_VARIABLE):
        return Path(named)
    return Path(base, "gpu-runbooks") if (base := os.environ.get("XDG_STATE_HOME")) else Path.home() / UNDER_HOME


def _database_url_from_environment() -> SecretStr | None:
    return SecretStr(url) if (url := os.environ.get(DATABASE_VARIABLE)) else None


class Settings(Section):
    version: int = Field(FORMAT, ge=1)
    inventory: Annotated[list[ExistingPath], Listed] = []
    ansible_config: ExistingPath | None = None
    vault_password_file: ExistingPath | None = None
    group: str = Field("gpu_nodes", pattern=r"^\w[\w-]*$")
    state_dir: FilePath = Field(default_factory=_default_state_dir)
    database_url: SecretStr | None = Field(default_factory=_database_url_from_environment)
    mode: Mode = Mode.AUTO
    modes: Annotated[list[ModeRule], Listed] = []
    needs_approval: list[Runbook] = [Runbook(name) for name in DRASTIC]
    approval_expiry: Seconds = 86400
    fleet: Annotated[FleetLimits, MayBeEmpty] = FleetLimits()
    rack: Annotated[RackLimits, MayBeEmpty] = RackLimits()
    node_labels: Annotated[list[str], Listed] = Field(
        ["node", "Hostname", "hostname", "kubernetes_node", "exported_node", "exported_instance", "instance"],
        min_length=1,
    )
    playbook_timeout: Seconds = 7200
    service: Annotated[Service, MayBeEmpty] = Service()
    notifications: Annotated[Notifications, MayBeEmpty] = Notifications()
    alertmanager: Alertmanager | None = None
    prometheus: Prometheus | None = None
    awx: Awx | None = None
    report: Annotated[Report, MayBeEmpty] = Report()
    _file: Path | None = PrivateAttr(None)
    _state_link: StateLink | None = PrivateAttr(None)

    @property
    def file(self) -> Path | None:
        return self._file

    @property
    def state_link(self) -> StateLink | None:
        """None if the file's `state_dir` is the same for every login, or there is no file."""
        return self._state_link

    @property
    def is_database_in_file(self) -> bool:
        return bool(self.database_url) and "database_url" in self.model_fields_set

    @property
    def rma_dir(self) -> Path:
        return self.state_dir / "rma"

    def unattended(self) -> Settings:
        """With nobody at the keyboard, nothing is changed until the file says so."""
        return self if "mode" in self.model_fields_set else self.model_copy(update={"mode": Mode.OBSERVE})

    @field_validator("version")
    @classmethod
    def _not_from_the_future(cls, version: int) -> int:
        if version > FORMAT:
            raise ValueError(f"this release reads settings up to version {FORMAT}; upgrade it")
        return version

    @field_validator("needs_approval", mode="before")
    @classmethod
    def _one_or_a_list(cls, value: object) -> object:
        """An empty value stays an error: it must not pass for "nothing needs approval"."""
        return [value] if isinstance(value, str) else value


def load(file: Path | None) -> Settings:
    """Without a file, the first of the usual ones, or else the defaults."""
    file = file or next((usual for usual in _USUAL_FILES if usual.exists()), None)
    if file is None:
        return Settings()
    try:
        with file.open("rb") as stream:
            data = documents.read(stream, str(file))
    except OSError as error:
        raise BadInput(f"the settings file {file} cannot be read: {error.strerror}") from None
    folder, data = file.absolute().parent, {} if data is None else data
    if isinstance(data, dict) and "ANSIBLE_CONFIG" not in os.environ and (folder / "ansible.cfg").exists():
        data = {"ansible_config": "ansible.cfg", **data}
    try:
        settings = documents.validate(Settings, data, context=folder)
    except BadInput as error:
        raise BadInput(f"{file}: {error}") from None
    if link := file.is_file() and _state_link(file.resolve(), settings.state_dir, data.get("state_dir")):
        settings = settings.model_copy(update={"state_dir": link.folder()})
    settings._file, settings._state_link = file, link or None
    return settings


def _state_link(file: Path, own: Path, written: str | None) -> StateLink | None:
    if written is None:
        return StateLink(file, own, is_named=bool(os.environ.get(STATE_VARIABLE)))
    home, _, rest = written.partition("/")
    return StateLink(file, own, Path(rest)) if home == "~" else None
