---
- name: Keep the GPUs under load, and run the NCCL test
  gpu.runbooks.soak:
    run: "{{ runbook_run }}"
    settings: "{{ runbook_settings }}"
    seconds: "{{ burn_in_seconds }}"
    peer_percent: "{{ burn_in_peer_percent }}"
    nccl_test: "{{ burn_in_nccl_test }}"
    nccl_required: "{{ burn_in_nccl_required }}"
    nccl_timeout: "{{ burn_in_nccl_timeout }}"
  register: burn_in_soaked
