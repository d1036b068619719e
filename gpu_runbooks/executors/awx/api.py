"""AWX's API, jobs and job templates.

Each address is built here and no redirect is followed, so the token goes nowhere else.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, Field, Json, ValidationError

from ...errors import BadInput
from ...model.order import Variables
from ...settings.sections import Awx, read_secret, read_trust
from ..executor import ExecutorUnavailable

Model = TypeVar("Model", bound=BaseModel)
_ADVICE = {
    401: "Put a valid token into awx.token_file.",
    403: "The token needs the write scope, and its user the Execute role on the job templates.",
    404: "Check awx.url and awx.api_path.",
}
_PROMPTS = ("ask_limit_on_launch", "ask_variables_on_launch", "ask_job_type_on_launch", "ask_skip_tags_on_launch")
_FREE_TEXT = ("text", "textarea", "password")
# The roles treat an empty value of this variable as unset.
_MAY_BE_EMPTY = "runbook_gpu"
_HOW_TO_FIX = "Run playbooks/configure_awx.yml, or fix the template in AWX."


class RequestFailed(Exception):
    """A request failed, and AWX may have acted on it all the same."""


class RequestRefused(RequestFailed):
    """The request failed, and AWX certainly did not act on it."""


class NotFound(RequestRefused):
    """AWX itself, not a proxy in front of it, answered 404."""


class Page(BaseModel, Generic[Model]):
    results: list[Model]
    next: str | None = None


class Api:
    def __init__(self, settings: Awx) -> None:
        self._settings = settings
        self._base = f"{settings.url}{settings.api_path.rstrip('/')}/"
        self._trust = read_trust(settings.ca_file, "awx.ca_file")

    def get(self, model: type[Model], path: str, query: Mapping[str, Any] | None = None) -> Model:
        return self._read(model, self._send("GET", path, params=query))

    def create(self, model: type[Model], path: str, body: Mapping[str, Any]) -> Model:
        return self._read(model, self._send("POST", path, json=body))

    def post(self, path: str) -> None:
        self._send("POST", path)

    def _send(self, method: str, path: str, **content: Any) -> httpx.Response:
        token, url, timeout = self._token(), self._base + path, self._settings.request_timeout
        headers = {"Authorization": f"Bearer {token}", "Accept": "application/json"}
        try:
            response = httpx.request(method, url, headers=headers, verify=self._trust, timeout=timeout, **content)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise RequestRefused(
                f"AWX cannot be reached at {url} ({error}). Check it, awx.url and awx.ca_file."
            ) from None
        except httpx.HTTPError as error:
            raise RequestFailed(f"AWX gave no answer to {method} {url} ({type(error).__name__}).") from None
        if response.is_success:
            return response
        body = " ".join(response.text.replace(token, "***").split())[:300]
        advice = (
            "Set awx.url to AWX's final address." if response.is_redirect else _ADVICE.get(response.status_code, "")
        )
        kind = NotFound if response.status_code == 404 and body.startswith('{"detail"') else RequestRefused
        message = f"AWX answered {response.status_code} to {method} {url}: {body} {advice}".strip()
        raise (RequestFailed if response.is_server_error else kind)(message)

    def _token(self) -> str:
        """Reads the token for each request, so that a new token needs no restart."""
        try:
            token = read_secret(self._settings.token_file, "awx.token_file")
        except BadInput as error:
            raise RequestRefused(str(error)) from None
        if not token.isascii():
            raise RequestRefused(f"awx.token_file: {self._settings.token_file} holds no token: it is not ASCII")
        return token

    def _read(self, model: type[Model], response: httpx.Response) -> Model:
        try:
            return model.model_validate_json(response.content)
        except ValidationError:
            where = response.url.copy_with(query=None)
            raise RequestFailed(f"What {where} answered is not AWX's API. {_ADVICE[404]}") from None


def tag_of(key: str) -> str:
    """AWX refuses to search extra variables, so a job carries its key as a tag to skip, which no task has."""
    return f"gpu-runbooks-{quote(key, safe='')}"


class Job(BaseModel):
    id: int
    # A sliced template makes a workflow_job.
    type: str
    status: str
    elapsed: float = 0
    job_explanation: str = ""
    result_traceback: str = ""
    event_processing_finished: bool = False
    # A string where no_log hides the artifacts.
    artifacts: dict[str, Any] | str = ""
    job_type: str | None = None
    limit: str | None = None
    skip_tags: str | None = None
    extra_vars: Json[dict[str, Any]] | str = Field("", union_mode="left_to_right")
    # Only in the response to a launch.
    ignored_fields: dict[str, Any] | None = None

    @property
    def path(self) -> str:
        return f"{self.type}s/{self.id}/"

    @property
    def has_ended(self) -> bool:
        return self.status in ("successful", "failed", "error", "canceled")

    @property
    def awx_failed(self) -> bool:
        """Whether AWX itself failed. It sets `job_explanation` for its own failures, never for a playbook's."""
        return self.status == "error" or (self.status == "failed" and bool(self.job_explanation))

    @property
    def ending(self) -> str:
        cause = " ".join(f"{self.job_explanation} {self.result_traceback[-300:]}".split())
        return f"AWX job {self.id} ended with status {self.status}. {cause}".strip()


class Launch(BaseModel):
    job_type: str
    limit: str
    skip_tags: str
    extra_vars: Variables

    def missing_from(self, job: Job) -> list[str]:
        """The launch fields that AWX ignored. The job is compared too, since only the launch response lists them."""
        variables = job.extra_vars if isinstance(job.extra_vars, dict) else {}
        missing = {name for name in ("job_type", "limit", "skip_tags") if getattr(job, name) != getattr(self, name)}
        missing |= {name for name, value in self.extra_vars.items() if variables.get(name) != value}
        return sorted(missing.union(job.ignored_fields or ()))


class Question(BaseModel):
    variable: str
    type: str
    required: bool
    default: Any = None
    min: int | str | None = None

    @property
    def has_default(self) -> bool:
        """Whether AWX would send a default, even a valid empty one. As an extra variable it overrides the inventory."""
        if self.default == "":
            return self.type in _FREE_TEXT and not self.min and self.variable != _MAY_BE_EMPTY
        return self.default is not None


class Survey(BaseModel):
    spec: list[Question] = []

    def problems(self, variables: Variables) -> Iterator[str]:
        for question in self.spec:
            if question.variable in variables:
                if question.type == "password":
                    yield f"its survey hides {question.variable} as a password"
            elif question.required:
                yield f"its survey requires {question.variable}, which the runner does not give"
            elif question.variable.startswith("runbook_") and question.has_default:
                yield f"its survey has a default for {question.variable}, which would override the inventory"

    def coerce(self, variables: Variables) -> Variables:
        """Converts values to text for the survey's text questions.

        A survey has no booleans, and refuses other types.
        """
        as_text = {it.variable for it in self.spec if it.type in (*_FREE_TEXT, "multiplechoice")}
        return {
            name: str(value).lower() if name in as_text and not isinstance(value, str) else value
            for name, value in variables.items()
        }


class Template(BaseModel):
    id: int
    name: str
    playbook: str
    inventory: int | None
    job_tags: str
    start_at_task: str
    job_slice_count: int
    survey_enabled: bool
    ask_limit_on_launch: bool
    ask_variables_on_launch: bool
    ask_job_type_on_launch: bool
    ask_skip_tags_on_launch: bool

    def problems(self, playbook: str) -> Iterator[str]:
        if PurePosixPath(self.playbook).stem != playbook:
            yield f"it runs {self.playbook or 'nothing'}, not {playbook}.yml"
        if self.inventory is None:
            yield "it has no inventory"
        yield from (f"{prompt} is off" for prompt in _PROMPTS if not getattr(self, prompt))
        yield from (f"{name} would skip steps" for name in ("job_tags", "start_at_task") if getattr(self, name))
        if self.job_slice_count > 1:
            yield "job_slice_count is above 1"


def usable_template(api: Api, settings: Awx, playbook: str, variables: Variables) -> tuple[Template, Survey]:
    """The playbook's job template and its survey. Raises ExecutorUnavailable if they would not run it as requested."""
    template = _find(api, settings, settings.template_prefix + playbook)
    survey = api.get(Survey, f"job_templates/{template.id}/survey_spec/") if template.survey_enabled else Survey()
    if problems := [*template.problems(playbook), *survey.problems(variables)]:
        raise ExecutorUnavailable(
            f"AWX's job template {template.name!r} is not used: {'; '.join(problems)}. {_HOW_TO_FIX}"
        )
    return template, survey


def _find(api: Api, settings: Awx, name: str) -> Template:
    within = {"organization__name": settings.organization} if settings.organization else {}
    found = api.get(Page[Template], "job_templates/", {"name": name, **within}).results
    if len(found) > 1:
        raise ExecutorUnavailable(f"AWX has several job templates named {name!r}. Set awx.organization.")
    if not found:
        raise ExecutorUnavailable(
            f"AWX shows this token no job template {name!r}. Run playbooks/configure_awx.yml, give the token's user "
            "the Execute role on it, and check awx.template_prefix and awx.organization."
        )
    return found[0]
