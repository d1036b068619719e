---
- name: Refuse a package name, which anyone could register on an index
  ansible.builtin.assert:
    that: service_package is match('[a-z+]+://[^ ]+$') or (service_package is search('[.]whl$') and not service_is_url)
    fail_msg: service_package must be the path of a wheel, or a URL. The project is on no package index.
    quiet: true

- name: Refuse tokens that are empty or shared
  ansible.builtin.assert:
    that: service_tokens | select | unique(case_sensitive=true) | length == service_tokens | length
    fail_msg: service_token and each of service_approvers need a token of their own.
    quiet: true

- name: Refuse secret names that are invalid or collide
  ansible.builtin.assert:
    that:
      - service_files.keys() | reject('match', '[A-Za-z0-9_][A-Za-z0-9_.@ -]*$') | list | length == 0
      - service_files | length == service_secrets | length + service_tokens | length
    fail_msg: >-
      Names in service_secrets and service_approvers may have letters, digits, spaces and _.@-
      and a secret may not be called token or approver-NAME.
    quiet: true

- name: Refuse settings that would be ignored or misread
  ansible.builtin.assert:
    that:
      - "'state_dir' not in service_settings"
      - service_settings.service.token_file is not defined
      - service_settings.service.approvers is not defined
      # YAML reads a bare 18:00 as the number 1080.
      - service_settings.notifications.digest_at | default('') is string
    fail_msg: >-
      Leave state_dir, service.token_file and service.approvers out of service_settings, since the role sets them,
      and put notifications.digest_at in quotes.
    quiet: true

- name: Find the wheel and the constraints
  ansible.builtin.stat:
    path: "{{ item }}"
    follow: true
    checksum_algorithm: sha256
    get_mime: false
    get_attributes: false
  loop: "{{ service_local_files }}"
  delegate_to: localhost
  become: false
  register: service_found

- name: Refuse a file that is not there
  ansible.builtin.assert:
    that:
      - service_local_files | reject('abs') | list | length == 0
      - service_found.results | rejectattr('stat.checksum', 'defined') | list | length == 0
    fail_msg: "Expected the absolute paths of files on the controller: {{ service_local_files | join(', ') }}"
    quiet: true
