---
# Runs a site's own tasks inside the life cycle: one canary first, free nodes before busy ones, and no further node
# after a failure.
#
#   ansible-playbook playbooks/maintain.yml -e '{"runbook_tasks": ["/srv/upgrade.yml"], "runbook_change": "r580"}'
#
# Its last line says how it ended and what to do next. See docs/runbooks/maintain.md.
- name: Find the free nodes
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  tasks:
    - name: Sort the nodes
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: sort_by_work

- name: Roll a change through the nodes
  # Nodes join the two groups in the order in which they answer. The canary must not depend on that.
  hosts: >-
    {{ groups.all | select('in', groups.runbook_free_nodes | default([])) | list
       + groups.all | select('in', groups.runbook_busy_nodes | default([])) | list or ['!all'] }}
  gather_facts: false
  become: true
  serial: [1, "{{ runbook_max_nodes | default(1) }}"]
  max_fail_percentage: 0
  roles:
    - gpu.runbooks.maintain
