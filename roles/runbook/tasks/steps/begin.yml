---
- name: Start the run
  ansible.builtin.set_fact:
    runbook_started: >-
      {{ runbook_name | gpu.runbooks.new_run(runbook_incident, runbook_forced, runbook_its_change, runbook_provider)
         | combine(runbook_terms | default({})) }}
  vars:
    runbook_forced: "{{ runbook_force | bool or runbook_always_acts | default(false) | bool }}"
    runbook_its_change: "{{ runbook_change if runbook_name == 'maintain' else none }}"

# Under the runner the count is in the node's ledger, where the inspection has just saved it.
- name: Require a scheduler, and ask it how many GPUs the node should have
  ansible.builtin.include_tasks: check_scheduler.yml
  when: runbook_scheduler == 'unset' or (runbook_scheduler != 'none' and not (runbook_supersedes or runbook_expected_gpus | int))

- name: Take the lease and confirm the fault
  gpu.runbooks.begin:
    run: "{{ runbook_started }}"
    settings: "{{ runbook_settings }}"
    gpu: "{{ '' if runbook_gpu is none else runbook_gpu | string }}"
    take_over: "{{ runbook_take_over }}"
    already_fenced: "{{ runbook_already_fenced | bool or runbook_may_be_fenced | bool }}"
    was_silent: "{{ runbook_was_silent }}"
    has_acted: "{{ runbook_has_acted }}"
    rebooted_from: "{{ runbook_rebooted_from }}"
    down_after: "{{ runbook_down_after }}"
    max_nodes: "{{ runbook_max_nodes }}"
    allow_controller: "{{ runbook_allow_controller }}"
    hooks:
      runbook_before_drain: "{{ runbook_before_drain }}"
      runbook_before_act: "{{ runbook_before_act }}"
      runbook_after_act: "{{ runbook_after_act }}"
      runbook_validation: "{{ runbook_validation }}"
      runbook_on_hold: "{{ runbook_on_hold }}"
      runbook_tasks: "{{ runbook_tasks }}"
  register: runbook_found

- name: Run the pre-checks that only some nodes and runbooks need
  ansible.builtin.include_tasks: more_prechecks.yml
  vars:
    runbook_refusal: "{{ runbook_run | gpu.runbooks.refusal(runbook_found.snapshot, runbook_services) }}"
  when: runbook_run.node_is_down or (runbook_run.acts and (runbook_refusal | length > 0 or 'precheck' in runbook_steps_also | default([])))
