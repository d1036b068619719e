---
# For a test of an idle node: no work is waited for, and nothing is done but the validation.
- name: Test the node
  block:
    - name: Pre-check
      ansible.builtin.import_tasks: steps/begin.yml

    - name: Fence the node, if it is still idle
      ansible.builtin.import_tasks: scheduler.yml
      vars:
        runbook_fence_state: borrowed

    - name: Validate
      ansible.builtin.import_tasks: steps/validate.yml

    - name: Release
      ansible.builtin.import_tasks: scheduler.yml
      vars:
        runbook_fence_state: released

    - name: Conclude
      ansible.builtin.import_tasks: steps/completed.yml
  rescue:
    - name: Note why the run stopped
      ansible.builtin.import_tasks: steps/stopped.yml

- name: Release the lease, and hold the node if needed
  ansible.builtin.import_tasks: steps/finish.yml
