---
- name: List the node's ports
  gpu.runbooks.pair_test:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    state: listed
  register: pair_test_listed

- name: Enter the test
  ansible.builtin.set_fact:
    pair_test_entry: "{{ {inventory_hostname: pair_test_listed.ports} }}"
    pair_test_own_address: "{{ pair_test_address }}"
    pair_test_results: []

# Two rounds find one bad node among four or more. Three nodes need a third.
- name: Test in pairs
  ansible.builtin.include_tasks: round.yml
  loop: [1, 2, 3]
  loop_control:
    loop_var: pair_test_round

- name: Record a failure with two partners
  gpu.runbooks.pair_test:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    state: failed
    subject: "{{ (pair_test_all_results | gpu.runbooks.pair_culprits)[inventory_hostname] }}"
  when: inventory_hostname in pair_test_all_results | gpu.runbooks.pair_culprits

- name: Publish whether the node's network has passed
  ansible.builtin.set_stats:
    data:
      gpu_runbooks_pairs: "{{ {inventory_hostname: inventory_hostname in pair_test_all_results | gpu.runbooks.pair_cleared} }}"
