---
- name: Release a spare for a held node, and take back those that are no longer needed
  block:
    - name: Say what the pool is to do
      ansible.builtin.set_fact:
        runbook_pool_state: "{{ 'covered' if runbook_outcome.held else 'refilled' }}"
        runbook_pool_run: "{{ runbook_outcome.run }}"
        runbook_pool_readiness: {}

    - name: Update the pool
      ansible.builtin.import_tasks: pool.yml
  rescue:
    - name: Show the pool's error, which does not change this node's outcome
      ansible.builtin.debug:
        msg: "{{ ansible_failed_result.msg | default('') }}"

- name: Add the pool's result to the outcome
  ansible.builtin.set_fact:
    runbook_outcome: "{{ runbook_outcome | gpu.runbooks.with_spares(runbook_pool_result) }}"
