"""dcgm-exporter's series, sorted by the GPU that they describe."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto

from ansible_collections.gpu.runbooks.plugins.module_utils.evidence import pci

from .curve import Curve
from .prometheus import Labels, escaped


class Measure(StrEnum):
    TEMPERATURE = auto()
    MEMORY_TEMPERATURE = auto()
    SM_CLOCK = auto()
    UTILISATION = auto()
    ECC_CORRECTED = auto()
    ECC_UNCORRECTED = auto()
    NVLINK_CRC_ERRORS = auto()
    NVLINK_REPLAYS = auto()
    NVLINK_RECEIVE_ERRORS = auto()
    PCIE_REPLAYS = auto()
    REMAP_PENDING = auto()
    REMAP_FAILED = auto()


METRICS = {
    "DCGM_FI_DEV_GPU_TEMP": Measure.TEMPERATURE,
    "DCGM_FI_DEV_MEMORY_TEMP": Measure.MEMORY_TEMPERATURE,
    "DCGM_FI_DEV_SM_CLOCK": Measure.SM_CLOCK,
    "DCGM_FI_DEV_GPU_UTIL": Measure.UTILISATION,
    "DCGM_FI_DEV_ECC_SBE_VOL_TOTAL": Measure.ECC_CORRECTED,
    "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL": Measure.ECC_UNCORRECTED,
    "DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL": Measure.NVLINK_CRC_ERRORS,
    "DCGM_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL": Measure.NVLINK_REPLAYS,
    "DCGM_FI_DEV_NVLINK_COUNT_RX_ERRORS": Measure.NVLINK_RECEIVE_ERRORS,
    "DCGM_FI_DEV_PCIE_REPLAY_COUNTER": Measure.PCIE_REPLAYS,
    "DCGM_FI_DEV_ROW_REMAP_PENDING": Measure.REMAP_PENDING,
    "DCGM_FI_DEV_ROW_REMAP_FAILURE": Measure.REMAP_FAILED,
}


@dataclass
class Board:
    host: str
    uuid: str
    pci: str | None
    model: str
    curves: dict[Measure, Curve] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.pci or self.uuid

    @property
    def last_seen(self) -> float:
        return max(curve.end for curve in self.curves.values())

    def at(self, measure: Measure, time: float) -> float | None:
        return self.curves[measure].samples.get(time) if measure in self.curves else None


def query(hosts: str, host_labels: Iterable[str], measures: Collection[Measure] = tuple(Measure)) -> str:
    """hosts is a regular expression. Labels that come and go with jobs, pods and MIG are dropped."""
    names = "|".join(name for name, measure in METRICS.items() if measure in measures)
    selectors = (
        f'label_replace(label_replace({{__name__=~"{names}", {label}=~"{escaped(hosts)}"}},'
        f' "measure", "$1", "__name__", "(.*)"), "host", "$1", "{label}", "(.*)")'
        for label in host_labels
    )
    return f"max by (measure, host, UUID, pci_bus_id, modelName) ({' or '.join(selectors)})"


def of(series: Mapping[Labels, Curve], addresses: Mapping[str, str]) -> list[Board]:
    """addresses, by UUID, are for exporters that give none. A board that has been replaced is left out."""
    boards: dict[str, Board] = {}
    for labels, curve in ((dict(labels), curve) for labels, curve in series.items()):
        if uuid := labels.get("UUID"):
            board = boards.setdefault(uuid, Board(labels["host"], uuid, None, labels.get("modelName", "")))
            board.pci = pci.address(labels.get("pci_bus_id", "")) or board.pci or addresses.get(uuid)
            measure = METRICS[labels["measure"]]
            # An upgrade of the exporter changes its labels.
            earlier = board.curves[measure].samples if measure in board.curves else {}
            board.curves[measure] = Curve(earlier | curve.samples)
    latest = {(it.host, it.name): it for it in sorted(boards.values(), key=lambda it: it.last_seen)}
    return [latest[place] for place in sorted(latest)]
