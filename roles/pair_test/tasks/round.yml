---
- name: "Choose the pairs of round {{ pair_test_round }}"
  ansible.builtin.set_fact:
    pair_test_part: >-
      {{ (pair_test_entrants | map(attribute='pair_test_entry') | combine
          | gpu.runbooks.next_pairs(pair_test_all_results)).get(inventory_hostname, {}) }}

- name: Start the servers
  gpu.runbooks.pair_test:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    state: serving
    ports: "{{ pair_test_part.ports }}"
    options: "{{ pair_test_options }}"
  register: pair_test_served
  when: "'client' in pair_test_part"

# A server that could not be started says nothing against the client.
- name: Measure
  when: "'server' in pair_test_part and hostvars[pair_test_part.server].pair_test_served is succeeded"
  block:
    - name: Run the clients
      gpu.runbooks.pair_test:
        run: "{{ runbook_run }}"
        settings: "{{ runbook_settings }}"
        state: measured
        ports: "{{ pair_test_part.ports }}"
        options: "{{ pair_test_options }}"
        subject: "{{ hostvars[pair_test_part.server].pair_test_own_address }}"
      register: pair_test_measured

    - name: Keep the result
      ansible.builtin.set_fact:
        pair_test_results: >-
          {{ pair_test_results
             + [dict(client=inventory_hostname, server=pair_test_part.server, speeds=pair_test_measured.speeds)] }}
