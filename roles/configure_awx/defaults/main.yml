---
# meta/argument_specs.yml describes each of these.
configure_awx_organization: Default
configure_awx_name: gpu-runbooks
configure_awx_scm_branch: ""
configure_awx_scm_credential: null
configure_awx_playbook_dir: playbooks
configure_awx_registry_credential: null
configure_awx_credentials: []
configure_awx_extra_vars: {}
configure_awx_approval_timeout: 86400
configure_awx_schedule_template: health_check
configure_awx_schedule_rule: DTSTART:20240107T030000Z RRULE:FREQ=WEEKLY;INTERVAL=1;BYDAY=SU
configure_awx_schedule_limit: all
configure_awx_schedule_enabled: true
