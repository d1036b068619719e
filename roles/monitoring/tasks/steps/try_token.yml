---
# Alertmanager loads its settings without reading the token, so a mistake here would show only at the first fault.
- name: Find the group that may read the token
  ansible.builtin.command:
    argv: [getent, group, --, "{{ monitoring_alertmanager_group }}"]
  register: monitoring_group
  changed_when: false
  failed_when: false
  check_mode: false

# A container's group has a number and no name.
- name: Refuse a group that the host lacks
  ansible.builtin.assert:
    that: monitoring_group.rc == 0 or monitoring_alertmanager_group | string is match('[0-9]+$')
    fail_msg: There is no group {{ monitoring_alertmanager_group }}. Set monitoring_alertmanager_group to the one that Alertmanager runs in.
    quiet: true

- name: Try the token on the service, from where Alertmanager will
  ansible.builtin.uri:
    url: "{{ monitoring_service_url | regex_replace('/+$', '') }}/api/v1/incidents?limit=1"
    headers:
      # Python sends a header as Latin-1, and Alertmanager sends the file's bytes.
      Authorization: Bearer {{ monitoring_token | trim | b64encode | b64decode(encoding='latin-1') }}
    ca_path: "{{ monitoring_service_tls.ca_file | default(omit) }}"
    client_cert: "{{ monitoring_service_tls.cert_file | default(omit) }}"
    client_key: "{{ monitoring_service_tls.key_file | default(omit) }}"
    validate_certs: "{{ not monitoring_service_tls.insecure_skip_verify | default(false) }}"
    follow_redirects: none
    use_netrc: false
    use_proxy: false
    timeout: 10
  register: monitoring_tried
  failed_when: false
  check_mode: false
  no_log: true

- name: Refuse a token that the service refuses
  ansible.builtin.assert:
    that: monitoring_tried.status | default(0) != 401
    fail_msg: The service at {{ monitoring_service_url }} refuses monitoring_token. Give it the new token first.
    quiet: true

# Not a failure, since the service may be set up afterwards.
- name: Warn that the service is out of reach
  ansible.builtin.debug:
    msg: >-
      No alert will start a repair until this host reaches the service at {{ monitoring_service_url }}.
      See monitoring_service_url and the setting service.host. {{ monitoring_tried.msg | default('') }}
  when: monitoring_tried.status | default(0) != 200
