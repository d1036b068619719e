---
# Each playbook, with the variables that its survey asks for.
configure_awx_templates:
  burn_in: [burn_in_seconds, runbook_burn_in_level, runbook_take_over, runbook_force]
  doctor: [runbook_probe_timeout]
  drain_and_reboot: [runbook_restart_hung_jobs, runbook_force, runbook_take_over]
  service_restart: [runbook_force, runbook_take_over]
  driver_reload: [runbook_force, runbook_take_over]
  fleet_status: []
  gpu_reset: [runbook_gpu, runbook_force, runbook_take_over]
  health_check: [health_check_deep, health_check_max_nodes, health_check_at_once]
  investigate: [runbook_dcgm]
  investigate_job: [runbook_job]
  maintain: [runbook_change, runbook_then, runbook_driver_version, runbook_max_nodes]
  on_hold: []
  page_retirement: [runbook_gpu, runbook_take_over]
  pair_test: [pair_test_level]
  power_cap: [runbook_gpu, runbook_power_cap_percent, runbook_lift, runbook_force]
  replace_node: [runbook_restart_hung_jobs, runbook_force, runbook_take_over]
  power_cycle: [runbook_restart_hung_jobs, runbook_force, runbook_take_over]
  quarantine: [runbook_reason, runbook_force, runbook_take_over]
  remediate: [runbook_allow_reboot, runbook_take_over]
  requeue_job: [runbook_job, runbook_job_restarts]
  restart_job: [runbook_job, runbook_force]
  return_to_service: [runbook_burn_in_level, runbook_take_over]
  rma: [runbook_gpu, runbook_force, runbook_take_over]
  site_runbook: [runbook_site, runbook_force, runbook_take_over]
  spares: [runbook_spare, runbook_max_nodes]

# These may run on every node. The others start with a limit that matches none, so that forgetting it fails.
configure_awx_harmless: [doctor, health_check, investigate, investigate_job]
configure_awx_no_node: NAME_THE_NODE

# With the usual five, the nodes of a rack would take turns under load.
configure_awx_forks:
  burn_in: 32
  investigate_job: 32
  pair_test: 8

# None has a default, which would outrank the inventory at every launch. AWX refuses an empty answer to all but text.
configure_awx_questions:
  runbook_gpu:
    variable: runbook_gpu
    question_name: Which GPU?
    question_description: A UUID, PCI address or index. Without it, the faulty ones.
    type: text
    required: false
  runbook_job:
    variable: runbook_job
    question_name: Which job?
    question_description: A Slurm job, or namespace/name. restart_job takes a pod's name, or else the stalled job.
    type: text
    required: false
    # An empty one would count as a job that was named, and force the run.
    min: 1
  runbook_job_restarts:
    variable: runbook_job_restarts
    question_name: Which run of the job?
    question_description: The number that investigate_job has given as job.restarts. No later run is requeued.
    type: integer
    required: false
    min: 0
    max: 10000000000
  pair_test_level:
    variable: pair_test_level
    question_name: How hard is each node tested alone?
    type: multiplechoice
    choices: [quick, standard, deep]
    required: false
  runbook_site:
    variable: runbook_site
    question_name: Which of the site's roles?
    type: text
    required: true
    min: 1
  runbook_change:
    variable: runbook_change
    question_name: What is the change called?
    question_description: Nodes that have had it are skipped. Under Variables, give runbook_tasks as /runner/project/….
    type: text
    required: true
    min: 1
  runbook_driver_version:
    variable: runbook_driver_version
    question_name: Which driver must a node run afterwards?
    type: text
    required: false
    min: 1
  runbook_reason:
    variable: runbook_reason
    question_name: Why?
    question_description: It shows in the scheduler.
    type: text
    required: false
    min: 1
  runbook_spare:
    variable: runbook_spare
    question_name: List and refill the pools, park the node, or take it out of its pool?
    type: multiplechoice
    choices: [listed, parked, removed]
    required: false
  runbook_force:
    <<: &yes_or_no
      type: multiplechoice
      choices: ["false", "true"]
      required: false
    variable: runbook_force
    question_name: Act even if no fault is found?
  runbook_take_over:
    <<: *yes_or_no
    variable: runbook_take_over
    question_name: Take over someone else's fence, or a quarantine?
  runbook_restart_hung_jobs:
    <<: *yes_or_no
    variable: runbook_restart_hung_jobs
    question_name: Restart a job that hangs on a lost GPU?
  runbook_allow_reboot:
    <<: *yes_or_no
    variable: runbook_allow_reboot
    question_name: Allow a reboot, a power cycle and the filing of an RMA case?
  runbook_lift:
    <<: *yes_or_no
    variable: runbook_lift
    question_name: Give the earlier power limit back?
  runbook_dcgm:
    <<: *yes_or_no
    variable: runbook_dcgm
    question_name: Ask DCGM too?
  health_check_deep:
    <<: *yes_or_no
    variable: health_check_deep
    question_name: Fence idle nodes, and test them under load?
  health_check_max_nodes:
    variable: health_check_max_nodes
    question_name: How many nodes are tested in all?
    type: integer
    required: false
    min: 0
    max: 10000
  health_check_at_once:
    variable: health_check_at_once
    question_name: How many of them at a time?
    type: integer
    required: false
    min: 1
    max: 1000
  burn_in_seconds:
    variable: burn_in_seconds
    question_name: For how many seconds are the GPUs kept under load?
    type: integer
    required: false
    min: 1
    max: 604800
  runbook_then:
    variable: runbook_then
    question_name: What follows the change?
    type: multiplechoice
    choices: [nothing, driver_reload, drain_and_reboot]
    required: false
  runbook_burn_in_level:
    variable: runbook_burn_in_level
    question_name: How hard are the GPUs tested?
    type: multiplechoice
    choices: [quick, standard, deep]
    required: false
  runbook_max_nodes:
    variable: runbook_max_nodes
    question_name: How many nodes at a time, after the first?
    type: integer
    required: false
    min: 1
    max: 1000
  runbook_power_cap_percent:
    variable: runbook_power_cap_percent
    question_name: What percentage of the default power limit?
    type: integer
    required: false
    min: 1
    max: 99
  runbook_probe_timeout:
    variable: runbook_probe_timeout
    question_name: How many seconds may one source of evidence take?
    type: integer
    required: false
    min: 1
    max: 3600
