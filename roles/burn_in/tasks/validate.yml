---
- name: Soak
  ansible.builtin.import_tasks: soak.yml

- name: Check the fence after the load
  ansible.builtin.import_role:
    name: gpu.runbooks.runbook
    tasks_from: scheduler
    rolespec_validate: false
  vars:
    runbook_fence_state: drained

- name: Compare the node with similar nodes
  gpu.runbooks.acceptance:
    state: compared
    folder: "{{ burn_in_report_dir }}"
    node: "{{ inventory_hostname }}"
    run: "{{ runbook_run }}"
    peers: "{{ dict(ansible_play_hosts | zip(burn_in_soaks)) }}"
    peer_percent: "{{ burn_in_peer_percent }}"
  vars:
    # Empty for a node that failed its load test.
    burn_in_soaks: >-
      {{ ansible_play_hosts | map('extract', hostvars) | map(attribute='burn_in_soaked.soak', default={}) | list }}
