---
# On another host, so that it works when the node is dead. With no scheduler there is only the node.
- name: "Scheduler: {{ runbook_fence_state }}"
  gpu.runbooks.fence:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    state: "{{ runbook_fence_state }}"
    subject: "{{ runbook_fence_subject | default('') }}"
    scheduler: "{{ runbook_scheduler }}"
    node: "{{ runbook_scheduler_node }}"
    policy: >-
      {{ dict(
        adopt=runbook_adopt_reasons,
        take_over=runbook_take_over,
        reason=runbook_reason | string,
        drops_change=runbook_drops_change,
        already_fenced=runbook_already_fenced,
        may_be_fenced=runbook_may_be_fenced,
        only_if_out=runbook_only_if_out,
        trust_node_name=runbook_scheduler_node_trusted,
        drain_wait=runbook_drain_wait,
        drain_deadline=runbook_drain_deadline,
        drain_policy=runbook_drain_policy,
        patience=runbook_drain_patience,
        restart_hung_jobs=runbook_restart_hung_jobs,
        checkpoint_signal=runbook_checkpoint_signal,
        checkpoint_grace=runbook_checkpoint_grace,
        cancel_jobs=runbook_cancel_jobs,
        approved_jobs=runbook_approved_jobs,
        slurm_reservation=runbook_slurm_reservation,
        timeout=runbook_scheduler_timeout) }}
  delegate_to: "{{ inventory_hostname if runbook_scheduler == 'none' else runbook_scheduler_host }}"
  become: "{{ runbook_scheduler == 'none' or runbook_scheduler_become | bool }}"
  environment: "{{ runbook_scheduler_environment }}"
  register: runbook_fence_result
  when: runbook_scheduler != 'none' or not runbook_run.node_is_down | default(false)
