---
# Our own SSH path may be what is down. Each of these checks can fail without stopping the others.
- name: Keep the run that found the node silent
  ansible.builtin.set_fact:
    runbook_silent_run: "{{ runbook_found_silent }}"

- name: Ask the scheduler
  ansible.builtin.import_tasks: ../scheduler.yml
  vars:
    runbook_fence_state: query
    runbook_run: "{{ runbook_silent_run | combine({'node_is_down': true}) }}"
  ignore_errors: true # noqa: ignore-errors (the imported task registers its result)
  when: runbook_scheduler != 'unset'

- name: Ask the BMC
  ansible.builtin.import_tasks: ../bmc.yml
  vars:
    runbook_bmc_state: checked
  ignore_errors: true # noqa: ignore-errors (the imported task registers its result)
  when: runbook_bmc | length > 0

- name: Ask the node's neighbours
  gpu.runbooks.neighbour:
    # From hostvars, since delegation would give the neighbour's own.
    addresses: ["{{ runbook_scheduler_node }}", "{{ hostvars[inventory_hostname].ansible_host | default(inventory_hostname) }}"]
    port: "{{ hostvars[inventory_hostname].ansible_port | default(22) }}"
  delegate_to: "{{ runbook_neighbour }}"
  become: false
  loop: "{{ inventory_hostname | gpu.runbooks.neighbours(groups[runbook_group | default('gpu_nodes')] | default([])) }}"
  loop_control:
    loop_var: runbook_neighbour
  register: runbook_neighbours
  ignore_errors: true

- name: Go on only if the node is dead
  gpu.runbooks.liveness:
    run: "{{ runbook_silent_run }}"
    scheduler: "{{ runbook_fence_result }}"
    bmc: "{{ runbook_bmc_result }}"
    neighbours: "{{ runbook_neighbours.results | default([]) }}"
