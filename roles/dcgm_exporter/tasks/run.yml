---
# Not a handler, which would be forgotten if the play failed between a change and the restart.
- name: Find files that have changed since the last start
  ansible.builtin.shell: |
    test -e {{ dcgm_exporter_started }} || exec echo never started
    find {{ dcgm_exporter_counters }} {{ dcgm_exporter_drop_in }} /usr/bin/dcgm-exporter -cnewer {{ dcgm_exporter_started }} || true
  register: dcgm_exporter_newer
  changed_when: false
  check_mode: false

# Never restarted, which would end a diagnostic that is running. In a dry run the units may not be there yet.
- name: Start DCGM
  ansible.builtin.systemd_service:
    name: nvidia-dcgm.service
    enabled: true
    state: started
  when: not (ansible_check_mode and dcgm_exporter_is_stale)

- name: Start the exporter, or restart it after a change
  ansible.builtin.systemd_service:
    name: nvidia-dcgm-exporter.service
    enabled: true
    daemon_reload: "{{ dcgm_exporter_is_stale }}"
    state: "{{ 'restarted' if dcgm_exporter_is_stale else 'started' }}"
  when: not (ansible_check_mode and dcgm_exporter_is_stale)

- name: Wait until the exporter serves a GPU's metrics under this node's name
  ansible.builtin.uri:
    url: "http://{{ dcgm_exporter_host or '127.0.0.1' }}:{{ dcgm_exporter_port }}/metrics"
    use_proxy: false
    return_content: true
  register: dcgm_exporter_metrics
  until: dcgm_exporter_metrics.content | default('') is search('DCGM_FI_DEV_GPU_TEMP{.*[Hh]ostname="' ~ inventory_hostname | regex_escape ~ '"')
  retries: 30
  delay: 2
  # Its answer is hundreds of lines.
  no_log: true
  ignore_errors: true
  # With a web configuration it wants TLS or a password.
  when: not ansible_check_mode and dcgm_exporter_options | select('match', '--web-config-file') | list | length == 0

- name: Require those metrics
  ansible.builtin.assert:
    that: dcgm_exporter_metrics is not failed
    fail_msg: >-
      Port {{ dcgm_exporter_port }} serves no GPU's metrics under the name {{ inventory_hostname }}. See /var/log/dcgm-exporter.log,
      and whether another exporter has the port: {{ dcgm_exporter_metrics.msg | default('') }}
    quiet: true

- name: Record the restart
  ansible.builtin.file:
    path: "{{ dcgm_exporter_started }}"
    state: touch
    mode: "0644"
  when: dcgm_exporter_is_stale
