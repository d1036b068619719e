---
# meta/argument_specs.yml describes each of these.
health_check_deep: false
health_check_level: deep

# The budget for deep tests
health_check_max_nodes: 8
health_check_at_once: 1
health_check_max_seconds: 14400
health_check_max_failures: 2
