"""When a pause may stop a playbook."""

from datetime import UTC, datetime

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Fate, Job
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from gpu_runbooks.model.attempt import Attempt, Grant


@pytest.mark.parametrize(
    ("job", "acts", "can_be_stopped"),
    [
        (Job("job 1", fate=Fate.REQUEUE), True, True),
        (Job("job 1", fate=Fate.END), True, True),
        (Job("job 1", fate=Fate.REQUEUE, is_moved=True), True, False),
        (Job("job 1", fate=Fate.WAIT), True, False),
        (Job("job 1", fate=Fate.REQUEUE), False, False),
    ],
)
def test_a_run_that_finishes_a_repair_is_stopped_only_if_it_would_move_a_job(job, acts, can_be_stopped):
    run = Run.from_dict({"id": "a", "incident": "1", "runbook": "drain_and_reboot", "resumes": True})
    run.jobs = [job]
    attempt = Attempt(1, run.runbook, datetime.now(UTC), 0, run, Grant(acts=acts))
    assert attempt.can_be_stopped is can_be_stopped
