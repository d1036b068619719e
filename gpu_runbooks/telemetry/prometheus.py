"""Queries to Prometheus, or to anything that speaks its HTTP API."""

from __future__ import annotations

import json
import math
import time
from dataclasses import dataclass

import httpx
from pydantic import BaseModel, ValidationError

from .curve import Curve

Labels = frozenset[tuple[str, str]]


class NoAnswer(Exception):
    """Its text is fit to be shown."""


class _Series(BaseModel):
    metric: dict[str, str]
    values: list[tuple[float, float]]


class _Data(BaseModel):
    result: list[_Series]


class _Answer(BaseModel):
    data: _Data | None = None
    error: str = ""


@dataclass(frozen=True)
class Span:
    start: float
    end: float
    step: float


@dataclass
class Prometheus:
    client: httpx.Client
    # By the monotonic clock, for all queries together: a repair is waiting.
    deadline: float

    def curves(self, query: str, *spans: Span) -> dict[Labels, Curve]:
        found: dict[Labels, dict[float, float]] = {}
        for series in (series for span in spans for series in self._ask(query, span)):
            samples = found.setdefault(frozenset(series.metric.items()), {})
            samples.update((at, value) for at, value in series.values if math.isfinite(value))
        return {labels: Curve(samples) for labels, samples in found.items() if samples}

    def _ask(self, query: str, span: Span) -> list[_Series]:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise NoAnswer("Prometheus did not answer within prometheus.timeout")
        form = {"query": query, "timeout": f"{left:.3f}", **vars(span)}
        try:
            response = self.client.post("/api/v1/query_range", data=form, timeout=left)
            answer = _Answer.model_validate_json(response.content)
        except httpx.HTTPError as error:
            raise NoAnswer(f"Prometheus did not answer: {error}") from None
        except ValidationError:
            raise NoAnswer(f"prometheus.url answered with HTTP {response.status_code}, and no series") from None
        if answer.data is None:
            raise NoAnswer(f"Prometheus refused a query with HTTP {response.status_code}: {answer.error[:300]}")
        return answer.data.result


def escaped(text: str) -> str:
    """For use between the double quotes of a query."""
    return json.dumps(text, ensure_ascii=False)[1:-1]
