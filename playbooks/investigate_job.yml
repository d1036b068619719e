---
# Says why a job died, hangs or has slowed, and which node is to blame. Changes nothing.
#
#   ansible-playbook playbooks/investigate_job.yml -e runbook_job=20001
#
# See docs/jobs.md.
- name: Find the job
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  # The first node that is under the job's scheduler asks for all, and ends this play.
  serial: 1
  tasks:
    - name: Ask the scheduler
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: find_job

- name: Investigate the job's nodes
  hosts: "{{ hostvars.localhost.runbook_job_found.play_hosts | default([]) }}"
  gather_facts: false
  become: true
  strategy: ansible.builtin.linear
  tasks:
    - name: Gather the evidence and weigh it
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: investigate_job
        rolespec_validate: false
