"""What a failure rate means for one large job, after Kokolis et al., arXiv:2410.21680. Lengths are in seconds."""

from __future__ import annotations

import math
from typing import Any

from .gaps import Gaps
from .spread import rounded
from .window import DAY, HOUR

# The formula allows for one failure between checkpoints at most, so it errs as the share lost to failures grows.
_ROUGH_ABOVE = 0.25
_OUT_OF_RANGE = "the job fails too often for the formula: n·r·(u + c/2) is 1 or more"
_FOR_ETTR = ("job_gpus", "restart_time", "checkpoint_interval", "checkpoint_write_time")
_FOR_MFU = ("job_gpus", "flops_per_token", "tokens_per_second", "peak_flops")
# The settings that each figure needs. All but the first also need a failure rate.
_NEEDS = {
    "mfu": _FOR_MFU,
    "failures_per_day": ("job_gpus",),
    "mttf_hours": ("job_gpus",),
    "ettr": _FOR_ETTR,
    "best_checkpoint_interval_seconds": ("job_gpus", "checkpoint_write_time"),
    "best_ettr": ("job_gpus", "restart_time", "checkpoint_write_time"),
    "effective_mfu": (*_FOR_ETTR, *_FOR_MFU[1:]),
    "cost_per_productive_gpu_hour": ("price", *_FOR_ETTR),
    "cost_per_useful_gpu_hour": ("price", *_FOR_ETTR, *_FOR_MFU[1:]),
}


def ettr(mttf: float, restart: float, interval: float, write: float) -> float | None:
    """The paper's n·r is one over the job's MTTF."""
    lost = (restart + interval / 2) / mttf
    return (1 - lost) / (1 + write / interval) if lost < 1 else None


def best_interval(mttf: float, write: float) -> float:
    """Young and Daly's, which the paper uses."""
    return math.sqrt(2 * write * mttf)


def job_figures(rate: float | None, no_rate: str, gaps: Gaps) -> dict[str, Any]:
    """The rate is in failures per 1,000 node-days. Without one, no_rate says why."""
    site = gaps.site
    restart, interval, write = site.restart_time, site.checkpoint_interval, site.checkpoint_write_time
    nodes = math.ceil(site.job_gpus / site.gpus_per_node) if site.job_gpus else None
    mttf = 1000 * DAY / (nodes * rate) if nodes and rate else None
    best = best_interval(mttf, write) if mttf and write else None
    goodput = ettr(mttf, restart, interval, write) if mttf and restart and interval and write else None
    mfu, too_high = _mfu(gaps)
    effective = mfu * goodput if mfu and goodput else None
    figures = {
        "failures_per_day": DAY / mttf if mttf else None,
        "mttf_hours": mttf / HOUR if mttf else None,
        "ettr": goodput,
        "best_checkpoint_interval_seconds": best,
        "best_ettr": ettr(mttf, restart, best, write) if mttf and restart and best and write else None,
        "mfu": mfu,
        "effective_mfu": effective,
        "cost_per_productive_gpu_hour": site.price / goodput if goodput and site.price is not None else None,
        "cost_per_useful_gpu_hour": site.price / effective if effective and site.price is not None else None,
    }
    for name in (name for name, value in figures.items() if value is None):
        cause = too_high if too_high and "peak_flops" in _NEEDS[name] else _OUT_OF_RANGE if rate else no_rate
        gaps.explain(f"job.{name}", *_NEEDS[name], otherwise=cause)
    if mttf and restart and any(it and _ROUGH_ABOVE < (restart + it / 2) / mttf < 1 for it in (interval, best)):
        gaps.warnings.append("Failures take over a quarter of the job's time, so its ETTR is only a rough figure.")
    return {"gpus": site.job_gpus, "nodes": nodes, **{name: rounded(value) for name, value in figures.items()}}


def _mfu(gaps: Gaps) -> tuple[float | None, str | None]:
    site = gaps.site
    if not (site.job_gpus and site.flops_per_token and site.tokens_per_second and site.peak_flops):
        return None, None
    mfu = site.flops_per_token * site.tokens_per_second / (site.job_gpus * site.peak_flops)
    advice = "report.peak_flops is one GPU's FLOPs a second, such as 989e12"
    return (mfu, None) if mfu <= 1 else (None, f"the settings give an MFU of {mfu:.3g}, which is above 1; {advice}")
