---
# A failure here must not hide the outcome.
- name: Let the GPU Operator's pods start again
  ansible.builtin.import_tasks: ../scheduler.yml
  vars:
    runbook_fence_state: operands_resumed
  ignore_errors: true # noqa: ignore-errors (the imported task registers its result)
  when:
    - runbook_scheduler == 'kubernetes'
    - runbook_outcome.run.steps | selectattr('phase', 'eq', 'drain') | list | length > 0
    - not runbook_outcome.succeeded and runbook_outcome.status != 'busy'

- name: End the reservation
  ansible.builtin.import_tasks: ../scheduler.yml
  vars:
    runbook_fence_state: unreserved
    runbook_fence_subject: "{{ runbook_outcome.reason }}"
  ignore_errors: true # noqa: ignore-errors (the imported task registers its result)
  when:
    - runbook_scheduler in ['slurm', 'kubernetes'] and not runbook_outcome.succeeded
    - runbook_outcome.run.fenced or runbook_outcome.reason in ['fence_lifted', 'foreign_fence']

- name: Hold the node and update the spares
  vars:
    runbook_holds: "{{ runbook_outcome.held and not ansible_check_mode }}"
  block:
    - name: Write the hold's reason in the scheduler
      ansible.builtin.import_tasks: ../scheduler.yml
      vars:
        runbook_fence_state: held
        runbook_fence_subject: "{{ runbook_outcome.reason }}"
      ignore_errors: true # noqa: ignore-errors (the imported task registers its result)
      when: runbook_holds | bool and runbook_outcome.run.fenced

    - name: Correct the outcome if the fence is gone
      ansible.builtin.set_fact:
        runbook_outcome: "{{ runbook_outcome | gpu.runbooks.without_fence }}"
      when: runbook_fence_result.stop_reason | default('') == 'fence_lifted'

    - name: Update the spares, and run the site's runbook_on_hold tasks
      ansible.builtin.include_tasks:
        file: "{{ runbook_hook }}"
        apply:
          ignore_unreachable: true
      loop: "{{ runbook_spare_tasks + runbook_hold_tasks }}"
      vars:
        # The runner may have a stronger repair to try, so it runs the playbook on_hold once it has none.
        runbook_hold_tasks: >-
          {{ runbook_on_hold if runbook_outcome.is_new_hold and not (ansible_check_mode or runbook_by_runner | bool) else [] }}
        runbook_spare_tasks: "{{ [role_path ~ '/tasks/steps/spares.yml'] if runbook_spare_pool else [] }}"
      loop_control:
        loop_var: runbook_hook
  rescue:
    - name: Go on to the report
      ansible.builtin.debug:
        msg: The task "{{ ansible_failed_task.name }}" failed while the node was put on hold.
