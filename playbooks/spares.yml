---
# Lists the hot spares and takes back those that are no longer needed; or parks a node, or takes it out of its pool.
#
#   ansible-playbook playbooks/spares.yml [--check]
#   ansible-playbook playbooks/spares.yml --limit gpu07 -e runbook_spare=parked|removed [--check]
#
# See docs/schedulers.md#hot-spares.
- name: Manage the spare pools
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  tasks:
    - name: Park, remove or list
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: spares
