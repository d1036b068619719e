"""Our calls against DCGM's own Python bindings, over a stand-in for its C library.

DCGM is in no package index. DCGM_BINDINGS names the folders of its bindings, with a colon between them.
"""

import importlib
import os
import sys
from pathlib import Path

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.base.probe import Probe
from ansible_collections.gpu.runbooks.plugins.module_utils.components.nvidia.dcgm import Bindings

FIRST, SECOND = "0000:10:00", "0000:15:00"


class Library:
    """Two GPUs, numbered 0 and 5. The second fails its memory test, and has a pending remap."""

    def __init__(self, structs, status):
        self.structs, self.status, self.checks = structs, status, 0

    def __getattr__(self, name):
        return lambda *arguments: self.status if name.startswith("dcgmConnect") else 0

    def dcgmGetAllSupportedDevices(self, handle, ids, count):
        ids[:2], count._obj.value = (0, 5), 2
        return 0

    def dcgmGetDeviceAttributes(self, handle, gpu, out):
        out._obj.identifiers.pciBusId = f"00000000:1{gpu.value}:00.0"
        return 0

    def dcgmHealthCheck(self, handle, group, out):
        out._obj.incidentCount, self.checks = self.checks, self.checks + 1
        found = out._obj.incidents[0]
        found.health, found.error.code, found.error.msg = self.structs.DCGM_HEALTH_RESULT_WARN, 85, "pending"
        found.entityInfo.entityGroupId, found.entityInfo.entityId = 1, 5
        return 0

    def dcgmRunDiagnostic(self, handle, group, level, out):
        assert level == self.structs.DCGM_DIAG_LVL_MED
        (self.version_4 if hasattr(out._obj, "tests") else self.version_3)(out._obj, self.structs)
        return 0

    def version_4(self, answer, structs):
        answer.numTests, answer.numResults, answer.numErrors = 2, 4, 1
        for number, name in enumerate(("software", "memory")):
            answer.tests[number].name, answer.tests[number].result = name, structs.DCGM_DIAG_RESULT_FAIL * number
        for slot, (test, gpu) in enumerate(((0, 0), (0, 5), (1, 0), (1, 5))):
            entry = answer.results[slot]
            entry.testId, entry.entity.entityGroupId, entry.entity.entityId = test, 1, gpu
        answer.results[2].result, answer.results[3].result = (
            structs.DCGM_DIAG_RESULT_SKIP,
            structs.DCGM_DIAG_RESULT_FAIL,
        )
        error = answer.errors[0]
        error.testId, error.entity, error.code, error.msg = 1, answer.results[3].entity, 58, "mismatch"

    def version_3(self, answer, structs):
        answer.levelOneTestCount = structs.DCGM_SWTEST_COUNT
        for gpu in answer.perGpuResponses:
            gpu.gpuId = structs.DCGM_MAX_NUM_DEVICES
            for entry in gpu.results:
                entry.result = structs.DCGM_DIAG_RESULT_NOT_RUN
        for gpu, result in ((0, structs.DCGM_DIAG_RESULT_SKIP), (5, structs.DCGM_DIAG_RESULT_FAIL)):
            answer.perGpuResponses[gpu].gpuId = gpu
            entry = answer.perGpuResponses[gpu].results[structs.DCGM_MEMORY_INDEX]
            entry.result = result
        entry.error[0].code, entry.error[0].msg = 58, "mismatch"


@pytest.fixture(params=os.environ["DCGM_BINDINGS"].split(":"))
def ask(request):
    def ask(question, connection="DCGM_ST_OK"):
        def work():
            sys.path.insert(0, request.param)
            structs = importlib.import_module("dcgm_structs")
            structs.dcgmLib = Library(structs, getattr(structs, connection))
            return question(Bindings(Path(request.param)))

        report = Probe(work, 30).report()
        return report.error or [(it.test, it.status.value, it.gpu, it.code, it.message) for it in report.items]

    return ask


def test_health(ask):
    assert ask(Bindings.health) == [("health", "warn", SECOND, 85, "pending")]


def test_diagnostic(ask):
    results = ask(lambda bindings: bindings.diagnostic(2))
    assert {it[:2] for it in results[:-2]} == {("software", "pass")}
    assert results[-2:] == [("memory", "skip", FIRST, None, ""), ("memory", "fail", SECOND, 58, "mismatch")]


def test_no_engine(ask):
    assert ask(Bindings.health, "DCGM_ST_CONNECTION_NOT_VALID") == "its host engine does not answer"
