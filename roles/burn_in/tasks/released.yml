---
- name: Close what a repaired node has left open
  ansible.builtin.import_role:
    name: gpu.runbooks.return_to_service
    tasks_from: released
