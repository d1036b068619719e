---
# For runbooks and hooks to pass to the collection's modules.
runbook_run: "{{ ansible_facts.gpu_runbook }}"
# One template, since Ansible compiles each again for every task.
runbook_settings: >-
  {{ dict(
    expected_gpus=runbook_expected_gpus,
    expected_parts=runbook_expected_parts,
    partition_keys=runbook_partition_keys,
    mounts=runbook_mounts,
    checks=runbook_checks,
    services=runbook_services,
    stop=runbook_stop,
    probe_timeout=runbook_probe_timeout,
    command_timeout=runbook_command_timeout,
    holder_grace=runbook_holder_grace,
    settle_timeout=runbook_settle_timeout,
    lease_time=runbook_lease_time,
    xid_stale_after=runbook_xid_stale_after,
    dcgm=runbook_dcgm,
    validation_level=runbook_validation_level,
    rules=runbook_rules,
    thresholds=runbook_thresholds,
    burn_in_level=runbook_burn_in_level,
    probation=runbook_probation,
    boot_timeout=runbook_boot_timeout,
    supersedes=runbook_supersedes,
    returned_boards=runbook_returned_boards | string,
    slow_parts=runbook_slow_parts,
    driver_version=runbook_driver_version | string,
    reboot_command=runbook_reboot_command) }}
runbook_inspection: "{{ dict(runbook='investigate', is_guest=runbook_provider is truthy) }}"

# Only for the latest reading of the node, since an earlier answer says nothing of a mount that has failed since.
runbook_neighbours_mounts: >-
  {{ runbook_neighbours.results | default([]) | selectattr('mounts', 'defined') | map(attribute='mounts') | list
     if runbook_found.failed_mounts | default([]) else [] }}

runbook_needs_only_the_drain: "{{ not (runbook_before_drain or runbook_before_act or runbook_scheduler == 'kubernetes') }}"

# As Run.leaves_jobs_running. The site's hooks expect a node that will be empty.
runbook_leaves_jobs_running: "{{ runbook_run.runbook == 'return_to_service' and runbook_run.only_releases and not runbook_run.acts }}"
