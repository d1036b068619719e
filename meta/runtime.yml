---
requires_ansible: ">=2.18.0"

plugin_routing:
  modules:
    attempt:
      action_plugin: gpu.runbooks.step
    pair_test:
      action_plugin: gpu.runbooks.step
    power_cap:
      action_plugin: gpu.runbooks.step
    readiness:
      action_plugin: gpu.runbooks.step
    reload:
      action_plugin: gpu.runbooks.step
    rma_evidence:
      action_plugin: gpu.runbooks.step
    rma_record:
      action_plugin: gpu.runbooks.step
    finish:
      action_plugin: gpu.runbooks.step
    reset:
      action_plugin: gpu.runbooks.step
    service_restart:
      action_plugin: gpu.runbooks.step
    slurm_check:
      action_plugin: gpu.runbooks.step
    snapshot:
      action_plugin: gpu.runbooks.step
    soak:
      action_plugin: gpu.runbooks.step
    validate:
      action_plugin: gpu.runbooks.step
