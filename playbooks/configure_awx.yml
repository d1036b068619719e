---
# Sets the runbooks up in AWX. Needs the awx.awx collection, and CONTROLLER_HOST and CONTROLLER_OAUTH_TOKEN.
#
#   ansible-playbook playbooks/configure_awx.yml -e @awx.yml
#
# See docs/awx.md.
- name: Configure AWX
  hosts: "{{ lookup('gpu.runbooks.hosts', 'localhost') }}"
  connection: local
  gather_facts: false
  roles:
    - gpu.runbooks.configure_awx
