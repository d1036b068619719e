"""The sections of the settings file, their field types, and readers for the secrets and certificates they name."""

from __future__ import annotations

import os
import re
import ssl
from datetime import time
from enum import StrEnum
from fractions import Fraction
from pathlib import Path
from string import Template
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    PlainValidator,
    SecretStr,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ansible_collections.gpu.runbooks.plugins.module_utils.model.settings import DRIVER_VERSION

from ..errors import BadInput
from ..model.signal import Runbook

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_SECRET = 65_536
_TEN_YEARS = 10 * 365 * 86400


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def seconds_in(length: str) -> int | None:
    """The seconds in a duration such as 90m. None if the text is not a duration."""
    written = re.fullmatch(r"(\d{1,5}) ?([smhd])", length.strip().lower(), re.ASCII)
    return int(written[1]) * _UNITS[written[2]] if written else None


def _relative_to_settings_file(value: Any, info: ValidationInfo) -> Any:
    """Resolves a relative path against the folder of the settings file."""
    if not isinstance(value, str):
        return value
    return Path(info.context or "", os.path.expanduser(value)) if value else None  # noqa: PTH111


def _existing(path: Path) -> Path:
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    return path


def _base_url(text: str) -> str:
    url = TypeAdapter(HttpUrl).validate_python(text)
    if url.username or url.password or url.query or url.fragment:
        raise ValueError("expected a plain address, with no user, password or query in it")
    return str(url).rstrip("/")


Listed = BeforeValidator(lambda value: [] if value is None else value if isinstance(value, list) else [value])
# Accepts a section whose lines are all commented out.
MayBeEmpty = BeforeValidator(lambda value: {} if value is None else value)
FilePath = Annotated[Path, BeforeValidator(_relative_to_settings_file)]
ExistingPath = Annotated[FilePath, AfterValidator(_existing)]
BaseUrl = Annotated[str, AfterValidator(_base_url)]
Seconds = Annotated[int, Field(gt=0, le=_TEN_YEARS), BeforeValidator(lambda value: seconds_in(str(value)) or value)]


def read_secret(file: Path, setting: str) -> str:
    """Reads a one-line secret. Call this only when it is needed, so that other commands work without access to it."""
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(_LONGEST_SECRET + 1)
    except FileNotFoundError:
        # Leave out the file's name: it may be the secret itself, pasted into the setting by mistake.
        raise BadInput(f"{setting}: expected the path of a file, and {file.parent} has none of that name") from None
    except (OSError, UnicodeError) as error:
        raise BadInput(f"{setting}: {file} cannot be read: {getattr(error, 'strerror', 'it is not UTF-8')}") from None
    secret = text.strip()
    if not secret or not secret.isprintable() or len(text) > _LONGEST_SECRET:
        raise BadInput(f"{setting}: {file} must hold one line, the secret")
    return secret


def read_trust(ca_file: Path | None, setting: str) -> ssl.SSLContext:
    """A TLS context that trusts `ca_file`, or else the system's certificates."""
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise BadInput(f"{setting}: {ca_file} cannot be read as certificates: {error}") from None


Name = Annotated[str, Field(pattern=r"^\w[\w.@ -]*$", max_length=100)]
LabelName = Annotated[str, Field(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$")]
Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
DAYS: tuple[Day, ...] = get_args(Day)
MINUTES_A_DAY = 24 * 60
_Count = Annotated[int, Field(ge=1, le=10**8)]
_Amount = Annotated[float, Field(ge=1e-6, le=1e24, allow_inf_nan=False)]
# An asynchronous checkpoint may stop its job for less than a second.
_Length = Annotated[
    float, Field(ge=0.001, le=10**8, allow_inf_nan=False), BeforeValidator(lambda it: seconds_in(str(it)) or it)
]
_Wait = Annotated[float, Field(gt=0, le=3600)]


class Mode(StrEnum):
    OBSERVE = "observe"
    APPROVE = "approve"
    AUTO = "auto"


class ModeRule(Section):
    """The mode for some groups and runbooks. A list that is left out matches everything."""

    mode: Mode
    groups: Annotated[list[str], Listed] = []
    runbooks: Annotated[list[Runbook], Listed] = []


def _share(value: Any) -> str:
    written = re.fullmatch(r"([1-9]\d{0,6})|(\d{1,3}(?:\.\d{1,4})?) ?%", str(value).strip(), re.ASCII)
    if not written or (written[2] and not 0 < float(written[2]) <= 100):
        raise ValueError("expected a number of nodes from 1, a share such as 5%, or a list of both")
    return written[1] or f"{written[2]}%"


Limit = Annotated[list[Annotated[str, BeforeValidator(_share)]], Listed, Field(min_length=1)]


def nodes_in(limit: Limit, nodes: int) -> int:
    """The limit as a number of nodes: the largest of its counts and shares, rounded down, and at least one."""
    return max(1, *(Fraction(it[:-1]) * nodes // 100 if it.endswith("%") else int(it) for it in limit))


class FleetLimits(Section):
    """The shares come from a real fleet's faults; see docs/reports.md#replay. The counts keep small ones going."""

    in_repair: Limit = ["2", "2%"]
    out_of_service: Limit = ["3", "15%"]
    breaker: Limit = ["5", "1.25%"]
    breaker_window: Seconds = 900
    same_fault_window: Seconds = 21600
    investigations: int = Field(4, ge=1)


class RackLimits(Section):
    in_repair: Limit = ["1", "10%"]
    out_of_service: Limit = ["2", "50%"]
    breaker: Limit = ["3", "10%"]
    breaker_window: Seconds = 900
    same_fault_window: Seconds = 21600


class JobLimits(Section):
    """How much the investigations of jobs may do by themselves."""

    per_hour: int = Field(60, ge=0)
    per_user_hour: int = Field(10, ge=0)
    per_array_hour: int = Field(3, ge=0)
    # Nodes that are fenced for a test.
    tests_per_day: int = Field(128, ge=0)
    tests_per_user_day: int = Field(64, ge=0)
    restarts_per_day: int = Field(3, ge=0)
    # Nodes that one investigation reads at a time.
    forks: int = Field(32, ge=1)


class Change(Section):
    """What a rollout does to each node. Only the settings can name tasks, since those run as root."""

    tasks: Annotated[list[FilePath], Listed] = []
    then: Literal["nothing", "driver_reload", "drain_and_reboot"] = "nothing"
    driver_version: str | None = Field(None, pattern=f"^{DRIVER_VERSION.pattern}$")

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if not self.tasks and self.then == "nothing":
            raise ValueError("name task files in `tasks`, or a restart in `then`")
        return self


ChangeName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=60)]


class Service(Section):
    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(9480, ge=1, le=65535)
    tls_certificate: FilePath | None = None
    tls_key: FilePath | None = None
    token_file: FilePath | None = None
    approvers: Annotated[dict[Name, FilePath], MayBeEmpty] = {}
    workers: int = Field(8, ge=1, le=256)
    drain_wait: Seconds = 20
    stop_grace: Seconds = 60
    takeover_after: Annotated[Seconds, Field(ge=5)] = 30
    repeat_quiet: Seconds = 3600
    review_every: Seconds = 900
    survey_every: Seconds = 10
    inventory_refresh: Seconds = 300
    keep_artifacts_days: int = Field(30, ge=0, le=36500)

    @model_validator(mode="after")
    def _tls_is_complete(self) -> Self:
        if bool(self.tls_certificate) != bool(self.tls_key):
            raise ValueError("tls_certificate and tls_key go together")
        return self


def _url_or_its_file(value: object, info: ValidationInfo) -> SecretStr | Path:
    match value:
        case str():
            return SecretStr(value)
        case {"file": str(name), **others} if name and not others:
            return Path(_relative_to_settings_file(name, info))
    raise ValueError("expected an Apprise URL, or {file: PATH} for a file that holds one")


AppriseUrls = Annotated[list[Annotated[SecretStr | Path, PlainValidator(_url_or_its_file)]], Listed]


class Notifications(Section):
    """Apprise URLs, which hold their own credentials."""

    page: AppriseUrls = []
    notify: AppriseUrls = []
    digest: AppriseUrls = []
    digest_at: Annotated[time, BeforeValidator(lambda value: re.sub(r"^(\d):", r"0\1:", str(value)))] = time(8)
    service_url: BaseUrl | None = None


class Endpoint(Section):
    url: BaseUrl
    token_file: FilePath | None = None
    username: str | None = None
    password_file: FilePath | None = None
    ca_file: FilePath | None = None

    @model_validator(mode="after")
    def _one_way_to_log_in(self) -> Self:
        if bool(self.username) != bool(self.password_file) or (self.username and self.token_file):
            raise ValueError("give token_file, or username with password_file")
        return self


class Alertmanager(Endpoint):
    labels: Annotated[list[str], Listed, Field(min_length=1)] = ["Hostname", "hostname", "node", "instance"]


def _about_one_job(query: str) -> str:
    """Requires the query to select one job, or another job's slowdown would be blamed on this one."""
    named = set(Template(query).get_identifiers())
    if not named or not named <= {"job", "nodes"}:
        raise ValueError('expected a query that picks its series by =~"$job" or =~"$nodes", and has no other $name')
    return query


JobQuery = Annotated[str, AfterValidator(_about_one_job)]


class Prometheus(Endpoint):
    labels: Annotated[list[LabelName], Listed, Field(min_length=1)] = ["Hostname", "hostname"]
    window: Annotated[Seconds, Field(ge=600, le=7 * 86400)] = 86400
    timeout: Annotated[Seconds, Field(le=20)] = 3
    nccl_time: JobQuery | None = None
    data_load_time: JobQuery | None = None


class Report(Section):
    price: Annotated[float, Field(ge=0, le=10**9, allow_inf_nan=False)] | None = None
    currency: str = Field("USD", min_length=1, max_length=12)
    nodes: _Count | None = None
    gpus_per_node: _Count = 8
    blast_gpus: _Count | None = None
    time_zone: str = "UTC"
    office_hours: str = "09:00-17:00"
    office_days: Annotated[list[Day], Listed] = list(DAYS[:5])
    recurrence_window: Seconds = 7 * 86400
    job_gpus: _Count | None = None
    failure_rate: _Amount | None = None
    restart_time: _Length | None = None
    checkpoint_interval: _Length | None = None
    checkpoint_write_time: _Length | None = None
    flops_per_token: _Amount | None = None
    tokens_per_second: _Amount | None = None
    peak_flops: _Amount | None = None

    @field_validator("time_zone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        try:
            if name != "UTC":
                ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError("expected a zone that this system knows, such as Europe/Berlin") from None
        return name

    @field_validator("office_hours")
    @classmethod
    def _is_a_span(cls, span: str) -> str:
        minutes_of(span)
        return span

    @field_validator("office_days", mode="before")
    @classmethod
    def _from_words(cls, days: object) -> object:
        return days.lower().replace(",", " ").split() if isinstance(days, str) else days


def minutes_of(span: str) -> tuple[int, int]:
    """A span such as 09:00-17:00 as its start and length, in minutes from midnight. It may run past midnight."""
    written = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d) ?- ?(?:([01]?\d|2[0-3]):([0-5]\d)|24:00)", span, re.ASCII)
    if not written:
        raise ValueError("expected two times such as 09:00-17:00")
    start, end = (int(written[place] or 0) * 60 + int(written[place + 1] or 0) for place in (1, 3))
    return start, (end - start) % MINUTES_A_DAY or MINUTES_A_DAY


class Awx(Section):
    url: BaseUrl
    token_file: FilePath
    ca_file: FilePath | None = None
    api_path: str = Field("/api/v2/", pattern=r"^(/[\w-]+)+/?$")
    organization: str | None = Field(None, min_length=1)
    template_prefix: str = "gpu-runbooks "
    poll_interval: _Wait = 2
    request_timeout: _Wait = 30
    launch_wait: _Wait = 30
    event_wait: _Wait = 30
