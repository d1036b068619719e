---
- name: Reserve the node, and check the fence
  ansible.builtin.import_tasks: scheduler.yml
  vars:
    runbook_fence_state: reserved
    runbook_fence_subject: site_tasks
