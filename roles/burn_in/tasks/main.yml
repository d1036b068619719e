---
- name: Check the settings
  ansible.builtin.assert:
    that:
      - burn_in_seconds | float >= 1
      - burn_in_nccl_timeout | float > 0
      - 0 < burn_in_peer_percent | float < 100
    fail_msg: >-
      burn_in_seconds must be 1 or more, burn_in_nccl_timeout above 0, and burn_in_peer_percent between 0 and 100.
    quiet: true

- name: Admit the nodes
  ansible.builtin.import_tasks: admit.yml

- name: Run the burn-in
  when: burn_in_turns[inventory_hostname].refusal | length == 0
  block:
    - name: Go through the life cycle
      ansible.builtin.include_role:
        name: gpu.runbooks.runbook
      vars:
        runbook_name: burn_in
        runbook_steps: gpu.runbooks.burn_in
        runbook_steps_also: [precheck, validate, released]
        # Only the fence that was seen at its admission.
        runbook_adopt_reasons: "{{ burn_in_turns[inventory_hostname].adopt }}"
        # So that a node which has gone into service since its admission is left there.
        runbook_already_fenced: "{{ burn_in_turns[inventory_hostname].is_handed_over }}"
        runbook_terms:
          lockstep: "{{ burn_in_turns[inventory_hostname].lockstep }}"
  always:
    - name: Report
      ansible.builtin.import_tasks: report.yml
      when:
        - not ansible_check_mode
        - runbook_outcome.run.steps | selectattr('phase', 'eq', 'fence') | list | length > 0
