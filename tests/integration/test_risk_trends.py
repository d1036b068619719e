"""The fleet's trends, from a past that real Prometheus holds."""

import json
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from gpu_runbooks.analytics.risk import precursors
from gpu_runbooks.inventory.hosts import Inventory, Listing
from gpu_runbooks.settings.sections import Prometheus
from tests.support.in_process import invoke
from tests.support.prometheus import prometheus

AT = int(time.time()) // 1800 * 1800 - 86400
ECC, THROTTLE = "ECC_SBE_VOL_TOTAL", "CLOCKS_EVENT_REASONS"
# Values by the hour, which is 0 at the time of the ranking.
NODES = {
    "ecc": (ECC, lambda hour: 1000 + 20 * hour),
    "tolerant": (ECC, lambda hour: 1000 + 20 * hour),
    "stranger": (ECC, lambda hour: 1000 + 20 * hour),
    "reset": (ECC, lambda hour: 9000 if hour < -10 else 300),
    "sudden": (ECC, lambda hour: 50 * (hour >= 0)),
    "slow": (ECC, lambda hour: 1000 + hour),
    "later": (ECC, lambda hour: 9000 * (hour > 0)),
    "uncorrected": ("ECC_DBE_VOL_TOTAL", lambda hour: int(hour > -5)),
    "link": ("NVLINK_COUNT_RX_ERRORS", lambda hour: 1000 + 10 * hour),
    "hopper": ("NVLINK_ERROR_DL_CRC", lambda hour: 1000 + 10 * hour),
    "renamed": ("NVLINK_REPLAY_TOTAL", lambda hour: 1000 + 10 * hour),
    "hot": (THROTTLE, lambda hour: 32 * (hour > -6)),
    "braked": (THROTTLE, lambda hour: 8),
    "capped": (THROTTLE, lambda hour: 4 + 256),
    "once": (THROTTLE, lambda hour: 64 * (hour == -3)),
}


def past():
    for number, (node, (metric, value)) in enumerate(NODES.items()):
        host = f'Hostname="{node}.example.org"' if number % 2 else f'hostname="{node}"'
        for hour in (half / 2 for half in range(-52, 6)):
            at = AT + hour * 3600
            yield f'DCGM_FI_DEV_{metric}{{{host},UUID="GPU-{node}-0",pod="{hour > -12}"}}', at, value(hour)
            yield f'DCGM_FI_DEV_{metric}{{{host},UUID="GPU-{node}-1"}}', at, 0


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with prometheus(tmp_path_factory.mktemp("prometheus"), history=list(past())) as server:
        yield server.url


def test_only_what_was_rising_by_then_in_this_fleet_by_its_own_thresholds(url):
    listing = Listing({"_meta": {"hostvars": {"tolerant": {"runbook_thresholds": {"ecc_per_hour": 1000}}}}})
    inventory = Inventory(dict.fromkeys(NODES.keys() - {"stranger"}, ()), (), "gpu_nodes", listing)
    found, problem = precursors.from_prometheus(
        Prometheus(url=url, timeout=20), inventory, datetime.fromtimestamp(AT, UTC)
    )
    assert problem is None
    assert {it.node: (it.kind, it.summary) for it in reversed(found)} == {
        "ecc": ("ecc", "corrected ECC errors rose by 480 on one GPU in the last day"),
        "reset": ("ecc", "corrected ECC errors rose by 300 on one GPU in the last day"),
        "sudden": ("ecc", "corrected ECC errors rose by 50 on one GPU in the last hour"),
        "uncorrected": ("ecc", "uncorrected ECC errors rose by 1 on one GPU in the last day"),
        "link": ("nvlink", "NVLink receive errors rose by 240 on one GPU in the last day"),
        "hopper": ("nvlink", "NVLink CRC errors rose by 240 on one GPU in the last day"),
        "renamed": ("nvlink", "NVLink replays rose by 240 on one GPU in the last day"),
        "hot": ("throttling", "one GPU was throttled for 24% of the last day"),
        "braked": ("throttling", "one GPU was throttled for 100% of the last day"),
    }


def test_the_command_ranks_them_without_an_inventory(url):
    Path("gpu-runbooks.yml").write_text(f"prometheus: {{url: '{url}', timeout: 20}}\n")
    nodes = json.loads(invoke("risk", "--json", "--at", str(AT)).stdout)["nodes"]
    assert len(nodes) == 11
    assert all(it["score"] > it["history_score"] and it["trends"] for it in nodes)
