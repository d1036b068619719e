---
- name: Ask other nodes
  ansible.builtin.import_tasks: ask_about_mounts.yml

# The mounts are probed again, so a file server that was only slow for a moment blames nobody.
- name: Diagnose the node with their answers
  gpu.runbooks.snapshot:
    run: "{{ runbook_inspection }}"
    settings: "{{ runbook_settings }}"
    reported_gpus: "{{ runbook_reported_gpus }}"
    neighbours: "{{ runbook_neighbours_mounts }}"
  register: runbook_found
