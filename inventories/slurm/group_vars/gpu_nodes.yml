---
runbook_scheduler: slurm
# scontrol runs here, so that a dead node can still be drained. It needs root or a Slurm operator.
# Choose the controller, whose log shows a person's drain that comes just before one of our writes.
runbook_scheduler_host: slurm-head.example.org
runbook_scheduler_become: true

# Optional. Without it, the count comes from Slurm's Gres, the baseboard and the node's past.
runbook_expected_gpus: 8

# Drains that a repair may take over and lift. Any other drain is left alone.
runbook_adopt_reasons: ["NHC: *xid*", "Kill task failed*"]

# A monitor that keeps the GPUs open. NVIDIA's own are known already.
runbook_services: [telegraf]

runbook_validation: ["{{ inventory_dir }}/hooks/scratch_is_mounted.yml"]

# A held node draws on this pool. playbooks/spares.yml parks nodes in it; see docs/schedulers.md#hot-spares.
runbook_spare_pool: h100

# For playbooks/deploy_slurm_check.yml; see docs/schedulers.md#the-slurm-check.
slurm_check_hooks: [prolog, health_check]

# One round trip a step, and no files on the node; see docs/speed.md. Remove it if sudo has requiretty.
ansible_pipelining: true
