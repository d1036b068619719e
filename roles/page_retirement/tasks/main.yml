---
- name: Retire the memory, or open an RMA case
  block:
    - name: Go through the life cycle
      ansible.builtin.import_role:
        name: gpu.runbooks.runbook
      vars:
        runbook_name: page_retirement
        runbook_steps: gpu.runbooks.page_retirement
  rescue:
    # The runner has an incident, and goes on to the RMA itself, with its own approval.
    - name: Open an RMA case where the memory is past repair
      ansible.builtin.include_role:
        name: gpu.runbooks.rma
      vars:
        runbook_approved: "{{ runbook_may_go_on | default(true) }}"
        page_retirement_latest: "{{ runbook_outcome.run.remaining or runbook_outcome.run.diagnosis or {} }}"
      when: runbook_incident is none and page_retirement_latest.runbook | default('') == 'rma'

    - name: Fail, since the node is not repaired
      ansible.builtin.fail:
        msg: "{{ runbook_outcome.message | default('See the failure above.') }}"
