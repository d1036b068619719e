---
# Requeues a job that this fenced node has killed or hung, and releases a hot spare for it. It does not touch the node.
#
#   ansible-playbook playbooks/requeue_job.yml --limit gpu01 -e runbook_job=20001 -e runbook_job_restarts=0 [--check]
#
# See docs/jobs.md.
- name: Requeue a job off a faulty node
  hosts: "{{ lookup('gpu.runbooks.hosts', runbook_group | default('gpu_nodes')) }}"
  gather_facts: false
  become: true
  tasks:
    - name: Requeue
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
        tasks_from: requeue_job
