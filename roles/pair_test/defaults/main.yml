---
# meta/argument_specs.yml describes each of these.
pair_test_level: quick
pair_test_max_nodes: 8
pair_test_options: []
pair_test_address: "{{ ansible_host | default(inventory_hostname) }}"
