---
- name: Release a spare for a held node, and take back those that are no longer needed
  block:
    - name: Begin with nothing known of any spare
      ansible.builtin.set_fact:
        runbook_pool_state: "{{ 'covered' if runbook_outcome.held else 'refilled' }}"
        runbook_pool_run: "{{ runbook_outcome.run }}"
        runbook_pool_looks: {}

    - name: Bring that about
      ansible.builtin.import_tasks: pool.yml
  rescue:
    - name: Go on, since trouble with the pool is not this node's
      ansible.builtin.debug:
        msg: "{{ ansible_failed_result.msg | default('') }}"

- name: Add it to the outcome
  ansible.builtin.set_fact:
    runbook_outcome: "{{ runbook_outcome | gpu.runbooks.with_spares(runbook_pool_result) }}"
