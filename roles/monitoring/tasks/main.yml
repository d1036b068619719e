---
- name: Wire each server
  ansible.builtin.include_role:
    name: gpu.runbooks.monitoring
    tasks_from: "{{ monitoring_part }}"
  loop: [alertmanager, prometheus, grafana]
  loop_control:
    loop_var: monitoring_part
