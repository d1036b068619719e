"""Fills a snapshot from saved files. It is separate from collect.py, so that reading a file does not import NVML."""

from __future__ import annotations

from typing import TextIO

from ..evidence.kernel_log import SavedLog
from ..model.snapshot import Snapshot
from .nvidia import dcgm, smi

_MAX_REPORT_MIB = 16


def add_kernel_log(snapshot: Snapshot, stream: TextIO) -> None:
    saved = SavedLog(stream)
    snapshot.log = saved.log
    if saved.objection:
        snapshot.unread["kernel log"] = saved.objection


def add_smi_xml(snapshot: Snapshot, stream: TextIO) -> None:
    listing = smi.parse(_whole(stream))
    snapshot.set_gpus(listing.gpus)
    snapshot.driver.loaded, snapshot.driver.mismatch = listing.driver, listing.mismatch
    if listing.warnings:
        snapshot.gaps["all that nvidia-smi warns of"] = "; ".join(listing.warnings)
    if listing.attached > len(listing.gpus):
        snapshot.gaps["every GPU"] = f"the report lists {len(listing.gpus)} of {listing.attached}"


def add_dcgm_diag(snapshot: Snapshot, stream: TextIO) -> None:
    """After add_smi_xml, whose serials say which GPU each of DCGM's numbers is."""
    snapshot.dcgm_diagnostic = dcgm.parse_diag_json(_whole(stream), {}, snapshot.gpus)


def _whole(stream: TextIO) -> str:
    text = stream.read(_MAX_REPORT_MIB * 1024**2 + 1)
    if len(text) > _MAX_REPORT_MIB * 1024**2:
        raise ValueError(f"it is larger than {_MAX_REPORT_MIB} MiB")
    return text
