---
# meta/argument_specs.yml describes each of these.
burn_in_seconds: 3600
burn_in_peer_percent: 10
burn_in_nccl_test: all_reduce_perf
burn_in_nccl_required: false
burn_in_nccl_timeout: 600
burn_in_max_nodes: 32
burn_in_adopt_reasons: ["burn-in*", "burn_in*"]
burn_in_report_dir: >-
  {{ lookup('ansible.builtin.env', 'XDG_STATE_HOME') or '~/.local/state' | expanduser }}/gpu-runbooks/burn-in
