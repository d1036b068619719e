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
