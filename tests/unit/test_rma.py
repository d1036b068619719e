import hashlib
import tarfile

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Device, Finding, Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.node_history import KnownGpu
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Gpu, KernelEvent, KernelLog, Snapshot
from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import CaseError, CaseStore, Stage
from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.workflow import Material, Workflow
from gpu_runbooks.settings import Settings
from tests.support.commands import ROOT, contents
from tests.support.in_process import status_and_json
from tests.support.node import stops
from tests.support.servers import http_server

PCI, TEMPLATE = "0000:3b:00", ROOT / "roles/rma/templates/report.md.j2"
TRAP = "name={{ 6 * 7 }}\n# heading"


@pytest.fixture
def desk():
    run = Run("rma", suspects=[KnownGpu(PCI, "GPU-1", "165/../1", name="H100", part_number="692-1")])
    return Workflow(CaseStore(Settings().rma_dir), run, "gpu01", {}, check_mode=False)


@pytest.fixture
def build(desk, tmp_path):
    def build(rule="remap_failure", log=None, template=TEMPLATE, tried="gpu_reset"):
        (tmp_path / "dmesg.txt").write_text("log")
        with tarfile.open(tmp_path / "bundle", "w") as bundle:
            bundle.add(tmp_path / "dmesg.txt", "dmesg.txt")
        snapshot = Snapshot(log=KernelLog(1, [KernelEvent("xid", 64, PCI, "", TRAP, 1, 1)]))
        findings = [Finding(rule, Verdict.FAULTY, "it is broken", PCI, "rma", rule=rule)]
        history = [{"devices": [PCI], "started_at": 0, "runbook": tried, "result": "fault_persists"}]
        return desk.build(Material(snapshot, findings, history, [], tmp_path / "bundle", log), template)

    return build


@pytest.mark.parametrize(("rule", "eligible"), [("remap_failure", True), ("xid_119", False)])
def test_the_report_and_the_archive(desk, build, rule, eligible):
    build(rule)
    (case,) = desk.case_store.all()
    report = desk.case_store.report_of(case).read_text()
    assert (case.id, case.is_eligible, "None is met" in report) == ("165-1", eligible, not eligible)
    assert all(it in report for it in ("692-1", "    1 x name={{ 6 * 7 }} # heading\n", "gpu_reset: fault_persists"))
    assert hashlib.sha256(desk.case_store.archive_of(case).read_bytes()).hexdigest() == case.sha256
    with tarfile.open(desk.case_store.archive_of(case)) as archive:
        files = {member.name.partition("/")[2]: archive.extractfile(member).read() for member in archive}
    sums = dict(reversed(line.split("  ")) for line in files.pop("SHA256SUMS").decode().splitlines())
    assert sums == {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    assert "node/dmesg.txt" in files


@pytest.mark.parametrize("tried", ["gpu_reset", "power_cycle"])
def test_the_report_says_that_a_power_cycle_left_standby_power_on(desk, build, tried):
    build(tried=tried)
    report = desk.case_store.report_of(*desk.case_store.all()).read_text()
    assert ("Standby power was not cycled" in report) == (tried == "power_cycle")


def test_the_case_of_another_device_names_it_and_says_nothing_of_a_gpu(desk, build):
    desk.run.suspects = [KnownGpu("disk S1", "", name="disk", device=Device("disk", "S1"))]
    build()
    (case,) = desk.case_store.all()
    report = desk.case_store.report_of(case).read_text()
    assert (case.criteria, "Part            S1\n" in report) == ([], True)
    assert [word for word in ("NVIDIA", "PCI", "VBIOS", "DRAM") if word in report] == []
    assert desk.run.steps[-1].summary.startswith("built the case of disk S1 in ")


def test_a_case_is_built_once_but_takes_a_field_diagnostic_later(desk, build, tmp_path):
    (tmp_path / "fieldiag").write_text("FAIL")
    assert [build(), build(), build(log=tmp_path / "fieldiag"), build(log=tmp_path / "fieldiag")] == [True, False] * 2
    (case,) = desk.case_store.all()
    with tarfile.open(desk.case_store.archive_of(case)) as archive:
        assert archive.extractfile("gpu-rma-165-1/fieldiag.log").read() == b"FAIL"


def test_a_sites_template_replaces_the_report_and_a_wrong_one_is_named(desk, build, tmp_path):
    (tmp_path / "own.j2").write_text("{{ case.nothing }}")
    with pytest.raises(CaseError, match="nothing"):
        build(template=tmp_path / "own.j2")
    (tmp_path / "own.j2").write_text("Board {{ case.board.part_number }}", encoding="utf-8-sig")
    build(template=tmp_path / "own.j2")
    assert desk.case_store.report_of(*desk.case_store.all()).read_text() == "Board 692-1"


def test_a_failed_filing_loses_nothing_and_a_good_one_is_not_repeated(desk, build):
    build()
    statuses = [503, 200]
    with http_server(lambda request: (statuses.pop(0), {})) as url:
        desk.filing = {"type": "webhook", "url": url}
        with stops(Reason.FILING_FAILED, "run again"):
            desk.file()
        assert [(it.stage, "503" in it.error) for it in desk.case_store.all()] == [(Stage.BUILT, True)]
        assert [desk.file(), desk.file()] == [True, False]
    assert ([(it.stage, it.error) for it in desk.case_store.all()], statuses) == ([(Stage.FILED, "")], [])


def test_a_dry_run_neither_files_nor_closes(desk, build):
    build()
    before, desk.check_mode = contents(desk.case_store.folder), True
    assert (desk.file(), desk.close(Snapshot()), contents(desk.case_store.folder)) == (True, True, before)


def test_closing_names_the_new_board(desk, build):
    build()
    mended = Snapshot(gpus=[Gpu(PCI, "GPU-2", 0, serial="166")])
    assert [desk.close(mended), desk.close(mended)] == [True, False]
    assert [it.closing_note for it in desk.case_store.all()] == ["Replaced by board 166."]


def rma(*arguments):
    return status_and_json("rma", *arguments)


def test_the_commands_list_number_and_close(desk, build):
    assert rma("list") == (0, {"cases": []})
    build()
    assert rma("number", "165-1", " RMA-77 ")[0] == rma("close", "165-1")[0] == 0
    assert [(it["vendor_number"], it["stage"], it["eligible"]) for it in rma("list")[1]["cases"]] == [
        ("RMA-77", "closed", True)
    ]
    assert [rma("number", "9", "x")[0], rma("number", "165-1", "a\nb")[0]] == [2, 2]


@pytest.mark.parametrize(("text", "saying"), [('{"format": 2}', "newer release"), ('{"format": 1', "cannot be read")])
def test_a_case_that_cannot_be_read_is_named_and_left(desk, build, text, saying):
    build()
    (record,) = desk.case_store.folder.glob("*/case.json")
    record.write_text(text)
    assert (saying in rma("close", "165-1")[1]["error"], record.read_text()) == (True, text)
