---
- name: Leave the job to a node of its scheduler
  ansible.builtin.meta: end_host
  when:
    - runbook_scheduler != ('kubernetes' if '/' in runbook_job | string else 'slurm')
    - inventory_hostname != ansible_play_hosts_all | last

- name: Find the job and its nodes
  block:
    - name: Refuse a job that no node's scheduler can have
      gpu.runbooks.stop:
        reason: job_not_found
        msg: No node has the runbook_scheduler of such a job. A number is Slurm's, and namespace/name is Kubernetes'.
      when: runbook_scheduler != ('kubernetes' if '/' in runbook_job | string else 'slurm')

    - name: Ask the scheduler for the job
      gpu.runbooks.job:
        state: found
        job: "{{ runbook_job | string }}"
        timeout: "{{ runbook_scheduler_timeout }}"
      delegate_to: "{{ runbook_scheduler_host }}"
      become: "{{ runbook_scheduler_become }}"
      environment: "{{ runbook_scheduler_environment }}"
      register: runbook_job_result
  rescue:
    - name: Publish why the job was not found
      ansible.builtin.set_stats:
        data:
          gpu_runbooks_job: "{{ dict(reason=ansible_failed_result.stop_reason | default('step_failed'), message=ansible_failed_result.msg) }}"

    - name: Fail
      ansible.builtin.fail:
        msg: "{{ ansible_failed_result.msg }}"

- name: Hand the job to the next play
  ansible.builtin.set_fact:
    runbook_job_found: "{{ runbook_job_result | combine(dict(hosts=runbook_hosts, play_hosts=runbook_hosts.values() | list or [inventory_hostname])) }}"
  vars:
    runbook_hosts: "{{ runbook_job_result.job.nodes | gpu.runbooks.job_hosts(ansible_play_hosts_all, hostvars) }}"
  delegate_to: localhost
  delegate_facts: true

- name: Ask no other node
  ansible.builtin.meta: end_play
