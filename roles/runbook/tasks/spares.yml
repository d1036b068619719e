---
- name: Refuse to park or remove more nodes than the site allows
  gpu.runbooks.stop:
    reason: too_many_nodes
    msg: >-
      The play has {{ ansible_play_hosts_all | length }} nodes and the site allows {{ runbook_max_nodes }}.
      Narrow it with --limit, or raise runbook_max_nodes.
  when: runbook_spare != 'listed' and ansible_play_hosts_all | length > runbook_max_nodes | int

# One node is enough to read and refill every pool.
- name: Manage the pool
  when: runbook_spare != 'listed' or inventory_hostname == ansible_play_hosts[0]
  block:
    - name: Say what the pool is to do
      ansible.builtin.set_fact:
        runbook_pool_state: "{{ runbook_spare }}"
        runbook_pool_run: "{{ 'spares' | gpu.runbooks.new_run(runbook_incident) }}"
        runbook_pool_readiness: {}

    - name: Update the pool
      ansible.builtin.import_tasks: steps/pool.yml

    - name: Show the summary
      ansible.builtin.debug:
        msg: "{{ runbook_run.steps | map(attribute='summary') | list }}"
