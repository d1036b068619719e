---
- name: Inspect the node
  block:
    - name: Read and diagnose the node
      gpu.runbooks.snapshot:
        run: "{{ runbook_inspection }}"
        settings: "{{ runbook_settings }}"
        reported_gpus: "{{ runbook_reported_gpus }}"
      register: runbook_found

    - name: Ask the scheduler
      when: runbook_scheduler != 'unset'
      block:
        - name: Read the node's state
          ansible.builtin.import_tasks: scheduler.yml
          vars:
            runbook_fence_state: query
      rescue:
        - name: Go on with the diagnosis alone
          ansible.builtin.debug:
            msg: "{{ ansible_failed_result.msg }}"

    - name: Inspect again if a shared file system fails, or the scheduler expects more GPUs
      ansible.builtin.include_tasks: steps/inspect_again.yml
      vars:
        runbook_counts: "{{ [runbook_run.scheduler_gpus or 0, runbook_found.ansible_facts.gpu_runbook.scheduler_gpus or 0] }}"
      when: runbook_found.failed_mounts | length > 0 or (runbook_counts | unique | length > 1 and runbook_counts | max > runbook_run.gpu_count)

    - name: Conclude
      ansible.builtin.import_tasks: steps/completed.yml
  rescue:
    - name: Note why the inspection failed
      ansible.builtin.set_fact:
        runbook_outcome: >-
          {{ 'investigate' | gpu.runbooks.new_run(provider=runbook_provider)
             | gpu.runbooks.outcome(inventory_hostname, ansible_failed_result) }}

    - name: Check whether a node that does not answer is dead
      ansible.builtin.include_tasks: steps/no_answer.yml
      when: runbook_found | gpu.runbooks.is_silence
