---
# Installs `gpu-runbooks serve` under systemd, or brings it up to date. See docs/service.md#deployment.
#
#   ansible-playbook -i hosts.yml playbooks/deploy_service.yml [--check]
- name: Deploy the service
  hosts: "{{ lookup('gpu.runbooks.hosts', service_hosts | default('runbook_service')) }}"
  gather_facts: false
  become: true
  # A replica that does not come back stops the play before the next one is touched.
  serial: 1
  tasks:
    - name: Install the service
      ansible.builtin.import_role:
        name: gpu.runbooks.service
