---
- name: Find out whether the shared file system fails on other nodes too
  ansible.builtin.import_tasks: ask_about_mounts.yml
  when: runbook_found.failed_mounts | length > 0

# The mounts are probed again, so a file server that was only slow for a moment blames nobody.
- name: Diagnose the node with the answers of the scheduler and of other nodes
  gpu.runbooks.snapshot:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    reported_gpus: "{{ runbook_reported_gpus }}"
    neighbours: "{{ runbook_neighbours_mounts }}"
  register: runbook_found
