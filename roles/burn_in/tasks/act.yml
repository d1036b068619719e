---
- name: Record the node's GPUs, and count its open faults as repaired
  ansible.builtin.import_role:
    name: gpu.runbooks.return_to_service
    tasks_from: act

# The life cycle leaves a runbook's own validation out of a dry run.
- name: Show the load that would follow
  ansible.builtin.import_tasks: soak.yml
  when: ansible_check_mode
