---
- name: Write the unit
  ansible.builtin.template:
    src: gpu-runbooks.service.j2
    dest: /etc/systemd/system/gpu-runbooks.service
    mode: "0644"
  register: service_unit_written

- name: Put the command on the path
  ansible.builtin.file:
    src: "{{ service_release }}/bin/gpu-runbooks"
    dest: /usr/local/bin/gpu-runbooks
    state: link
    follow: false
    # In a dry run the release may not be there.
    force: true

# Not a handler, which would be forgotten if the play failed between a change and the restart.
- name: Find files that are newer than the last start
  ansible.builtin.shell: |
    test -e {{ service_started }} || exec echo never started
    find {{ service_etc }} /etc/systemd/system/gpu-runbooks.service -type f ! -name proposed.yml -newer {{ service_started }}
  register: service_newer
  changed_when: false
  check_mode: false

- name: Start the service, or restart it after a change
  ansible.builtin.systemd_service:
    name: gpu-runbooks.service
    enabled: true
    daemon_reload: "{{ service_is_stale }}"
    state: "{{ 'restarted' if service_is_stale else 'started' }}"
  when: not (ansible_check_mode and service_is_stale)

- name: Wait until the service answers
  ansible.builtin.uri:
    url: "{{ service_url }}/healthz"
    use_proxy: false
    # The certificate is for the name that senders use, and nothing secret is sent.
    validate_certs: false
    timeout: 5
  register: service_health
  until: service_health.status == 200
  retries: 60
  delay: 1
  when: not ansible_check_mode

# The service may not write there. With this link, a state folder that is wiped or not mounted is not taken for a new one.
- name: Link the database beside the settings
  ansible.builtin.file:
    src: "{{ service_config.state_dir }}/gpu-runbooks.db"
    dest: "{{ service_etc }}/.config.yml.database"
    state: link
    follow: false
    force: true
  when: not ansible_check_mode

- name: Record the restart
  ansible.builtin.file:
    path: "{{ service_started }}"
    state: touch
    mode: "0644"
  when: service_is_stale
