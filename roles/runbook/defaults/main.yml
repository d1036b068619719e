---
# meta/argument_specs.yml describes each of these.

# What to do
runbook_gpu: null
runbook_reported_gpus: ""
runbook_force: false
runbook_take_over: false
runbook_reason: ""
runbook_incident: null
runbook_already_fenced: false
runbook_may_be_fenced: false
runbook_only_if_out: false
runbook_approved: true
runbook_approved_jobs: null
runbook_supersedes: ""
runbook_by_runner: false
runbook_drops_change: false

# Where a run by hand is reported to the runner
runbook_state_dir: "{{ lookup('ansible.builtin.env', 'XDG_STATE_HOME') or '~/.local/state' | expanduser }}/gpu-runbooks"
runbook_service_url: ""
runbook_service_token: "{{ lookup('ansible.builtin.env', 'GPU_RUNBOOKS_TOKEN') }}"

# Limits
runbook_stop: false
runbook_max_nodes: 1
runbook_allow_controller: false

# The scheduler
runbook_scheduler: unset
runbook_scheduler_host: localhost
runbook_scheduler_become: false
runbook_scheduler_environment: {}
runbook_scheduler_node: "{{ inventory_hostname_short }}"
runbook_scheduler_node_trusted: false
runbook_scheduler_timeout: 60
runbook_adopt_reasons: []
runbook_drain_wait: 300
runbook_drain_deadline: 172800

# Hot spares
runbook_spare_pool: ""
runbook_spare: listed

# The node
runbook_expected_gpus: 0
runbook_expected_parts: {}
runbook_partition_keys: []
runbook_mounts: []
runbook_services: []
runbook_exporter_url: http://127.0.0.1:9400/metrics
runbook_probe_timeout: 30
runbook_command_timeout: 120
runbook_holder_grace: 10
runbook_settle_timeout: 120
runbook_lease_time: 1800
runbook_xid_stale_after: 600

# Diagnosis and validation
runbook_rules: {}
runbook_thresholds: {}
runbook_checks: []
runbook_dcgm: true
runbook_validation_level: quick

# For single runbooks
runbook_job: null
runbook_lift: false
runbook_power_cap_percent: 70
runbook_allow_reboot: false
runbook_allow_replace: false
runbook_tasks: []
runbook_then: nothing
runbook_change: null
runbook_driver_version: ""
runbook_burn_in_level: deep

# Running work
runbook_drain_policy: wait
runbook_drain_patience: 0
runbook_restart_hung_jobs: false
runbook_checkpoint_signal: USR1
runbook_checkpoint_grace: 120
runbook_cancel_jobs: false
runbook_slurm_reservation: true

# The ladder and restarts
runbook_probation: 86400
runbook_boot_timeout: 1200
runbook_down_after: 60
runbook_has_acted: false
runbook_rebooted_from: ""
runbook_was_silent: false
runbook_approved_when_down: true
runbook_reboot_command: [shutdown, -r, now]
runbook_bmc: {}
runbook_bmc_host: localhost
runbook_bmc_environment: {}
runbook_system_serial: null
runbook_system_uuid: null
runbook_provider: {}
runbook_returned_boards: ""
runbook_slow_parts: ""

# Investigating a job
runbook_job_logs: ["%w/*%j*", "%w/*/*%j*", "%w/*%j*/*", "%w/*/*%j*/*"]
runbook_job_traces: ["/tmp/nccl_trace_rank_*", "%h/.cache/torch/comm_lib_trace_rank_*", "%w/*trace_rank_*"]
runbook_job_read_timeout: 120
runbook_job_ranks_per_node: 0
runbook_job_restarts: null
runbook_job_node_is_repaired: false

# RMA
runbook_rma_dir: "{{ lookup('ansible.builtin.env', 'XDG_STATE_HOME') or '~/.local/state' | expanduser }}/gpu-runbooks/rma"
runbook_rma_filing: {}
runbook_rma_template: null
runbook_rma_field_diagnostic: null

# Hooks: lists of task files
runbook_before_drain: []
runbook_before_act: []
runbook_after_act: []
runbook_validation: []
runbook_on_hold: []
