---
- name: Close a repaired node's RMA cases
  ansible.builtin.import_role:
    name: gpu.runbooks.return_to_service
    tasks_from: released
