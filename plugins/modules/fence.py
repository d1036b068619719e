from __future__ import annotations

DOCUMENTATION = r"""
module: fence
short_description: Fence, drain or release a node in its scheduler
description:
  - Runs where the scheduler's commands are, or on the node itself when there is no scheduler.
  - On the controller, without become, it runs inside Ansible's own process, which is quicker.
  - Marks its fence with the incident and the run, and checks that mark again at every later step.
  - Never lifts or overwrites someone else's fence, unless it is adoptable or handed over.
extends_documentation_fragment: [gpu.runbooks.step]
options:
  state:
    description: The desired state.
    type: str
    required: true
    choices:
      query: Only read the node's state.
      fenced: No new work starts.
      quarantined: As V(fenced), with a mark that repairs leave alone.
      borrowed: As V(fenced), but only for an idle node. The fence is lifted again if a job has just started.
      restarting: As V(reserved), with a mark that says that the node is about to go down.
      power_cut: The mark says that the BMC or the provider has accepted the power cut, so that no later run repeats it.
      replaceable: Nothing is changed. The scheduler is set up to replace machines.
      handed_back: Slurm's power saving is starting a new machine, or Kubernetes' autoscaler has removed the node.
      drained: One round of the drain. Call it again while the run's C(drain_started_at) is set.
      reserved: The fence is still ours and no work is left. None starts, even if someone lifts the fence.
      unreserved: That reservation has ended, unless the action may still be running. V(released) ends it too.
      job_chosen: The run's C(jobs) has the one job to restart, and says what that would do to it.
      job_restarted: That job has been moved, which needs no fence. It takes two calls if the job gets a signal first.
      operands_paused: The GPU Operator's pods that use GPUs have left the node.
      operands_resumed: The GPU Operator's pods may start again.
      driver_restarted: The GPU Operator's driver pod has been replaced.
      untainted: Kubernetes' reservation has ended after the action, so that DaemonSets can start their pods.
      released: Work may start again, and so may the GPU Operator's pods. Needs a run that has been validated.
      held: The fence's reason says why the node is still out.
  scheduler:
    description: What places work on the node.
    type: str
    required: true
    choices: [slurm, kubernetes, none]
  node:
    description: The scheduler's name for the node.
    type: str
    required: true
  subject:
    description:
      - The reason for O(state=held) and O(state=unreserved), or the job for O(state=job_chosen).
      - For O(state=fenced), V(drain) also ends the drain of a node that has no work.
      - For O(state=handed_back), the seconds to wait.
      - For O(state=reserved), V(site_tasks) asks for a reservation that outlasts a site's own tasks.
    type: str
    default: ''
  policy:
    description: The site's rules for fences.
    type: dict
    suboptions:
      adopt:
        description: Shell patterns for the reasons of fences that a repair may take over.
        type: list
        elements: str
      take_over:
        description: Take over whatever fence is there.
        type: bool
      already_fenced:
        description: This incident has fenced the node before, so a missing fence cancels it.
        type: bool
      may_be_fenced:
        description: An earlier run of this incident ended without reporting whether it had fenced the node.
        type: bool
      only_if_out:
        description: Stop if the node is in service, since the repair was admitted for a node that was out already.
        type: bool
      trust_node_name:
        description: Do not require the scheduler to know O(node) by the machine's own host name.
        type: bool
      drain_wait:
        description: Seconds that one run waits for work to end.
        type: float
      drain_deadline:
        description: Seconds that an incident waits in all.
        type: float
      drain_policy:
        description: Whether running work is waited for, or restarted elsewhere.
        type: str
        choices: [wait, restart]
      patience:
        description: Seconds to wait before work is restarted.
        type: float
      restart_hung_jobs:
        description: Restart a job that hangs on a lost GPU, whatever the policy.
        type: bool
      checkpoint_signal:
        description: The signal that a Slurm job gets before it is requeued.
        type: str
      checkpoint_grace:
        description: Seconds that the job then has to checkpoint.
        type: float
      cancel_jobs:
        description: Cancel jobs that cannot be requeued.
        type: bool
      reason:
        description: A person's own words for the fence, in place of the diagnosis.
        type: str
      drops_change:
        description: Take over this incident's fence for a change, which has not been made.
        type: bool
      approved_jobs:
        description: The ids of the plans for jobs that an approval has named. No other job is then requeued or ended.
        type: str
      slurm_reservation:
        description: Reserve the node in Slurm during the action.
        type: bool
      timeout:
        description: Seconds that the scheduler has to answer, and to see the node again after a release.
        type: float
"""

EXAMPLES = r"""
- name: Drain the node in Slurm
  gpu.runbooks.fence:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    state: fenced
    scheduler: slurm
    node: "{{ inventory_hostname_short }}"
  delegate_to: slurm-head
"""

from ..module_utils.actions.fence_step import FENCE

STEP = FENCE


def main() -> None:
    STEP.serve()


if __name__ == "__main__":
    main()
