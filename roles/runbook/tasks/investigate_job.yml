---
- name: Ask every node, and have the first read the shared files
  gpu.runbooks.job_evidence:
    settings: "{{ runbook_settings }}"
    job: "{{ hostvars.localhost.runbook_job_found.job }}"
    logs: "{{ runbook_job_logs }}"
    traces: "{{ runbook_job_traces }}"
    reads_shared: "{{ inventory_hostname == ansible_play_hosts_all | first }}"
    read_timeout: "{{ runbook_job_read_timeout }}"
  register: runbook_job_evidence
  ignore_errors: true
  when: hostvars.localhost.runbook_job_found.hosts | length > 0

- name: Conclude
  run_once: true # noqa: run-once[task] (the playbook sets the strategy)
  vars:
    runbook_job_hosts: "{{ hostvars.localhost.runbook_job_found.hosts.values() | list }}"
    runbook_job_answers: "{{ runbook_job_hosts | map('extract', hostvars, 'runbook_job_evidence') | list }}"
  block:
    - name: Have another node read them, if the first did not answer
      gpu.runbooks.job_evidence:
        settings: "{{ runbook_settings }}"
        job: "{{ hostvars.localhost.runbook_job_found.job }}"
        logs: "{{ runbook_job_logs }}"
        traces: "{{ runbook_job_traces }}"
        reads_shared: true
        read_timeout: "{{ runbook_job_read_timeout }}"
      delegate_to: "{{ runbook_job_answered | first | default(inventory_hostname) }}"
      vars:
        runbook_job_answered: >-
          {{ runbook_job_hosts | zip(runbook_job_answers) | selectattr('1.evidence', 'defined') | map('first') | list }}
      register: runbook_job_reread
      ignore_errors: true
      when: runbook_job_evidence is failed and runbook_job_answered | length > 0

    - name: Weigh the evidence
      ansible.builtin.set_stats:
        data:
          gpu_runbooks_job: >-
            {{ hostvars.localhost.runbook_job_found
               | gpu.runbooks.job_report(runbook_job_answers, runbook_job_reread, runbook_job_ranks_per_node) }}
      register: runbook_job_published

    - name: Show the verdict
      ansible.builtin.debug:
        msg: "{{ runbook_job_published.ansible_stats.data.gpu_runbooks_job.verdict }}"
