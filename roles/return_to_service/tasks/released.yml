---
- name: Close the node's RMA cases
  ansible.builtin.include_role:
    name: gpu.runbooks.rma
    tasks_from: close
