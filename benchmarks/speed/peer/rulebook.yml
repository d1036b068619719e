---
- name: Reset a GPU on its alert
  hosts: all
  execution_strategy: parallel
  sources:
    - eda.builtin.webhook:
        host: 127.0.0.1
        port: "{{ WEBHOOK_PORT }}"
  rules:
    - name: An Xid is firing
      condition: event.payload.status == "firing" and event.payload.commonLabels.alertname == "GpuXid"
      throttle:
        once_within: 5 minutes
        group_by_attributes:
          - event.payload.commonLabels.Hostname
      action:
        run_playbook:
          name: reset.yml
          extra_vars:
            node: "{{ event.payload.commonLabels.Hostname }}"
            gpu: "{{ event.payload.commonLabels.UUID }}"
