---
# Of the nodes that were idle and have passed their own test.
pair_test_entrants: "{{ ansible_play_hosts_all | map('extract', hostvars) | selectattr('pair_test_entry', 'defined') | list }}"
pair_test_all_results: "{{ pair_test_entrants | map(attribute='pair_test_results') | flatten }}"
