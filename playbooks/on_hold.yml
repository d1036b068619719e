---
# The runner starts this when it has held a node, to run the site's runbook_on_hold tasks. See docs/settings.md#hooks.
- name: Run the site's tasks for a held node
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  # A task that is delegated elsewhere must run for a dead node too.
  ignore_unreachable: true
  tasks:
    - name: Run the hook
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: on_hold
