---
- name: Refuse more than one node
  gpu.runbooks.stop:
    reason: too_many_nodes
    msg: requeue_job takes the one faulty node. Name it with --limit.
  when: ansible_play_hosts_all | length > 1

- name: Requeue the job
  gpu.runbooks.job:
    settings: "{{ runbook_settings }}"
    state: requeued
    job: "{{ runbook_job | string }}"
    restarts: "{{ omit if runbook_job_restarts is none else runbook_job_restarts }}"
    node: "{{ runbook_scheduler_node }}"
    is_repaired: "{{ runbook_job_node_is_repaired }}"
    timeout: "{{ runbook_scheduler_timeout }}"
  delegate_to: "{{ runbook_scheduler_host }}"
  become: "{{ runbook_scheduler_become }}"
  environment: "{{ runbook_scheduler_environment }}"
  register: runbook_job_result
  ignore_errors: true

- name: Publish what the job does now
  ansible.builtin.set_stats:
    data:
      gpu_runbooks_job: >-
        {{ dict(
          job_is=runbook_job_result.job_is | default(''),
          is_requeued=runbook_job_result is changed,
          reason=runbook_job_result.stop_reason | default(''),
          message=runbook_job_result.msg | default('')) }}

- name: Show the result
  ansible.builtin.debug:
    msg: "{{ runbook_job_result.msg | default('The job is ' ~ runbook_job_result.job_is | default('') ~ '.') }}"
  failed_when: runbook_job_result is failed

# The node's repair takes the spare back when it releases the node.
- name: Release a hot spare for the job
  when: runbook_spare_pool is truthy and runbook_job_result.job_is == 'queued' and not ansible_check_mode
  block:
    - name: Say what the pool is to do
      ansible.builtin.set_fact:
        runbook_pool_state: covered
        runbook_pool_run: "{{ 'restart_job' | gpu.runbooks.new_run(runbook_incident) }}"
        runbook_pool_readiness: {}

    - name: Update the pool
      ansible.builtin.import_tasks: steps/pool.yml
