---
- name: Take the node as it comes from the vendor or the technician
  ansible.builtin.import_role:
    name: gpu.runbooks.return_to_service
    tasks_from: act

# The life cycle leaves a runbook's own validation out of a dry run.
- name: Show the load that would follow
  ansible.builtin.import_tasks: soak.yml
  when: ansible_check_mode
