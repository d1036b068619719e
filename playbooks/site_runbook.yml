---
# Takes one node through the life cycle, with a site's own role as the action.
#
#   ansible-playbook playbooks/site_runbook.yml --limit gpu01 [--check] -e runbook_site=site_reseat
#
# Its last line says how it ended and what to do next. See docs/runbooks/site_runbook.md.
- name: Run a site's own runbook
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  roles:
    - gpu.runbooks.site_runbook
