"""What `serve` listens on, whom it trusts, whom it tells and whom it asks."""

from __future__ import annotations

import re
from datetime import time
from string import Template
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from .fields import BaseUrl, FilePath, Listed, MayBeEmpty, Seconds, Section

Name = Annotated[str, Field(pattern=r"^\w[\w.@ -]*$", max_length=100)]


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
    inventory_refresh: Seconds = 300
    keep_artifacts_days: int = Field(30, ge=0, le=36500)

    @model_validator(mode="after")
    def _tls_is_whole(self) -> Self:
        if bool(self.tls_certificate) != bool(self.tls_key):
            raise ValueError("tls_certificate and tls_key go together")
        return self


class Notifications(Section):
    """Apprise URLs, which hold their own credentials."""

    page: Annotated[list[SecretStr], Listed] = []
    notify: Annotated[list[SecretStr], Listed] = []
    digest: Annotated[list[SecretStr], Listed] = []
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
    """Otherwise another job's trouble would be taken for this one's."""
    named = set(Template(query).get_identifiers())
    if not named or not named <= {"job", "nodes"}:
        raise ValueError('expected a query that picks its series by =~"$job" or =~"$nodes", and has no other $name')
    return query


JobQuery = Annotated[str, AfterValidator(_about_one_job)]
LabelName = Annotated[str, Field(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$")]


class Prometheus(Endpoint):
    labels: Annotated[list[LabelName], Listed, Field(min_length=1)] = ["Hostname", "hostname"]
    window: Annotated[Seconds, Field(ge=600, le=7 * 86400)] = 86400
    timeout: Annotated[Seconds, Field(le=20)] = 3
    nccl_time: JobQuery | None = None
    data_load_time: JobQuery | None = None
