---
runbook_scheduler: kubernetes
runbook_scheduler_node: "{{ inventory_hostname }}"
runbook_scheduler_environment:
  KUBECONFIG: /etc/gpu-runbooks/kubeconfig
# The device plugin needs a while to offer the GPUs again.
runbook_scheduler_timeout: 300

# Pods of a Deployment never end by themselves, so evict them after ten minutes.
runbook_drain_policy: restart
runbook_drain_patience: 600

runbook_expected_gpus: 8

# A held node draws on this pool. playbooks/spares.yml parks nodes in it; see docs/schedulers.md#hot-spares.
runbook_spare_pool: h100

# One round trip a step, and no files on the node; see docs/speed.md. Remove it if sudo has requiretty.
ansible_pipelining: true
