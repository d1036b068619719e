---
- name: Ask the node's neighbours
  gpu.runbooks.neighbour:
    mounts: "{{ runbook_found.failed_mounts }}"
    settings:
      probe_timeout: "{{ runbook_probe_timeout }}"
  delegate_to: "{{ runbook_neighbour }}"
  loop: "{{ inventory_hostname | gpu.runbooks.neighbours(groups[runbook_group | default('gpu_nodes')] | default([])) }}"
  loop_control:
    loop_var: runbook_neighbour
  register: runbook_neighbours
  ignore_errors: true

# The mounts are probed again, so a file server that was only slow for a moment blames nobody.
- name: Diagnose the node with their answers
  gpu.runbooks.snapshot:
    run: "{{ runbook_inspection }}"
    settings: "{{ runbook_settings }}"
    reported_gpus: "{{ runbook_reported_gpus }}"
    neighbours: "{{ runbook_neighbours.results | default([]) | selectattr('mounts', 'defined') | map(attribute='mounts') | list }}"
  register: runbook_found
