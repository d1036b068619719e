---
- name: Make a job template for each playbook
  awx.awx.job_template:
    name: "{{ configure_awx_name }} {{ item.key }}"
    organization: "{{ configure_awx_organization }}"
    project: "{{ configure_awx_name }}"
    playbook: "{{ (configure_awx_playbook_dir ~ '/' ~ item.key ~ '.yml') | normpath }}"
    inventory: "{{ configure_awx_inventory }}"
    execution_environment: "{{ configure_awx_name }}"
    credentials: "{{ configure_awx_credentials | default(omit, true) }}"
    extra_vars: "{{ configure_awx_extra_vars }}"
    job_type: run
    limit: "{{ '' if item.key in configure_awx_harmless else configure_awx_no_node }}"
    forks: "{{ configure_awx_forks[item.key] | default(omit) }}"
    job_tags: ""
    start_at_task: ""
    job_slice_count: 1
    # Each node has its own lease. Without this, one long drain would hold up every other node.
    allow_simultaneous: true
    ask_limit_on_launch: true
    ask_job_type_on_launch: true
    ask_variables_on_launch: true
    # The runner marks its jobs there, to find them again.
    ask_skip_tags_on_launch: true
    survey_enabled: "{{ item.value | length > 0 }}"
    survey_spec: "{{ configure_awx_survey if item.value else omit }}"
  vars:
    configure_awx_survey:
      name: "{{ item.key }}"
      description: What is left unanswered comes from the inventory.
      spec: "{{ item.value | map('extract', configure_awx_questions) | list }}"
  loop: "{{ configure_awx_templates | dict2items }}"
  loop_control:
    label: "{{ item.key }}"
