"""The settings file as a whole, and the link that gives it one state folder for every login."""

from __future__ import annotations

import os
import pwd
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, PrivateAttr, SecretStr, field_validator

from ansible_collections.gpu.runbooks.plugins.module_utils.model.runbooks import DRASTIC

from .. import documents
from ..errors import BadInput
from ..model.signal import Runbook
from .sections import (
    Alertmanager,
    Awx,
    Change,
    ChangeName,
    ExistingPath,
    FilePath,
    FleetLimits,
    JobLimits,
    Listed,
    MayBeEmpty,
    Mode,
    ModeRule,
    Notifications,
    Prometheus,
    RackLimits,
    Report,
    Seconds,
    Section,
    Service,
    read_secret,
)

DATABASE_FILE = "gpu-runbooks.db"
# The marker outlasts the database, so that a lost database is not mistaken for a first start.
MARKER_FILE = "database.json"
UNDER_HOME = Path(".local/state/gpu-runbooks")
FORMAT = 1
TOKEN_VARIABLE = "GPU_RUNBOOKS_TOKEN"
DATABASE_VARIABLE = "GPU_RUNBOOKS_DATABASE_URL"
STATE_VARIABLE = "GPU_RUNBOOKS_STATE_DIR"
_USUAL_FILES = (Path("gpu-runbooks.yml"), Path("/etc/gpu-runbooks/config.yml"))


@dataclass(frozen=True)
class StateLink:
    """A symlink from beside the settings file to the state folder. The first command that stores anything makes it."""

    settings_file: Path
    # This login's own `state_dir`, and the same folder's path relative to any login's home.
    own: Path
    under_home: Path = UNDER_HOME
    # GPU_RUNBOOKS_STATE_DIR names the folder, as it does for every login in the container.
    is_named: bool = False

    @property
    def path(self) -> Path:
        """The link's path. Each `state_dir: ~/FOLDER` has a link of its own."""
        folder = "" if self.under_home == UNDER_HOME else f"-{'-'.join(self.under_home.parts)}"
        return self.settings_file.with_name(f".{self.settings_file.name}.state{folder}")

    @property
    def is_made(self) -> bool:
        return self.path.is_symlink()

    def folder(self) -> Path:
        if self.is_made:
            return self.path.parent / self.path.readlink()
        if self.is_named:
            return self.own
        # Root creates the state in the home of the settings file's owner, who can then use it too.
        new = self._folder_of(self.settings_file.stat().st_uid) if os.geteuid() == 0 else None
        return next(iter(self._with_a_database()), new or self.own)

    def check_can_be_made(self) -> None:
        if len(found := self._with_a_database()) > 1:
            raise self._two_databases_error(*found[:2])
        if not os.access(self.path.parent, os.W_OK):
            raise BadInput(
                f"state_dir: {self.settings_file} names no folder that is the same for every login, and this login "
                f"may not write beside it. Add the service's folder to it; this login's is `state_dir: {self.own}`."
            )

    def make(self, folder: Path) -> None:
        try:
            self.path.symlink_to(folder.absolute())
        except OSError as error:
            if not self.is_made or self.folder() != folder.absolute():
                raise BadInput(f"state_dir: {self.path} cannot be made: {error.strerror}") from None

    def check_nothing_is_left_behind(self) -> None:
        """Fails if an earlier release left a database, without a marker, in this login's own folder."""
        folder = self.folder()
        if _has(self.own, DATABASE_FILE) and not _has(self.own, MARKER_FILE) and self.own.resolve() != folder.resolve():
            raise self._two_databases_error(folder, self.own)

    def _with_a_database(self) -> list[Path]:
        others = self._folder_of(self.settings_file.stat().st_uid), self._folder_of(os.environ.get("SUDO_USER", ""))
        folders = filter(None, (self.own, *others))
        return list({it.resolve(): it for it in folders if _has(it, DATABASE_FILE)}.values())

    def _folder_of(self, login: int | str) -> Path | None:
        """Another login's state folder. None if that login has no home that we can enter."""
        with suppress(KeyError):
            user = pwd.getpwuid(login) if isinstance(login, int) else pwd.getpwnam(login)
            if user.pw_uid != os.geteuid() and os.access(user.pw_dir, os.X_OK):
                return user.pw_dir / self.under_home
        return None

    def _two_databases_error(self, one: Path, other: Path) -> BadInput:
        return BadInput(
            f"state_dir: both {one} and {other} have a database. Set state_dir in {self.settings_file} to the one "
            "that the service has used, and repeat any pause that went to the other."
        )


def _has(folder: Path, name: str) -> bool:
    """Whether the file exists and this login can see it."""
    return os.access(folder / name, os.F_OK)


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
    database_url_file: FilePath | None = None
    mode: Mode = Mode.AUTO
    modes: Annotated[list[ModeRule], Listed] = []
    needs_approval: list[Runbook] = [Runbook(name) for name in DRASTIC]
    approval_expiry: Seconds = 86400
    fleet: Annotated[FleetLimits, MayBeEmpty] = FleetLimits()
    rack: Annotated[RackLimits, MayBeEmpty] = RackLimits()
    jobs: Annotated[JobLimits, MayBeEmpty] = JobLimits()
    changes: Annotated[dict[ChangeName, Change], MayBeEmpty] = {}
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
        """None if `state_dir` is the same for every login, or there is no settings file."""
        return self._state_link

    @property
    def is_database_in_file(self) -> bool:
        return bool(self.database_url) and "database_url" in self.model_fields_set

    @property
    def rma_dir(self) -> Path:
        return self.state_dir / "rma"

    def unattended(self) -> Settings:
        """The service's settings. Its default mode is observe, so it changes nothing until the file sets `mode`."""
        return self if "mode" in self.model_fields_set else self.model_copy(update={"mode": Mode.OBSERVE})

    @field_validator("version")
    @classmethod
    def _check_version(cls, version: int) -> int:
        if version > FORMAT:
            raise ValueError(f"this release reads settings up to version {FORMAT}; upgrade it")
        return version

    @field_validator("needs_approval", mode="before")
    @classmethod
    def _one_or_a_list(cls, value: object) -> object:
        """An empty value stays an error: it must not pass for "nothing needs approval"."""
        return [value] if isinstance(value, str) else value


def load(file: Path | None) -> Settings:
    """Loads `file`, or else the first of the usual files that exists, or else the defaults."""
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
        settings = _with_database_url(documents.validate(Settings, data, context=folder))
    except BadInput as error:
        raise BadInput(f"{file}: {error}") from None
    if link := file.is_file() and _state_link(file.resolve(), settings.state_dir, data.get("state_dir")):
        settings = settings.model_copy(update={"state_dir": link.folder()})
    settings._file, settings._state_link = file, link or None
    return settings


def _with_database_url(settings: Settings) -> Settings:
    if not settings.database_url_file:
        return settings
    if settings.is_database_in_file:
        raise BadInput("give database_url or database_url_file, not both")
    url = read_secret(settings.database_url_file, "database_url_file")
    return settings.model_copy(update={"database_url": SecretStr(url)})


def _state_link(file: Path, own: Path, written: str | None) -> StateLink | None:
    if written is None:
        return StateLink(file, own, is_named=bool(os.environ.get(STATE_VARIABLE)))
    home, _, rest = written.partition("/")
    return StateLink(file, own, Path(rest)) if home == "~" else None
