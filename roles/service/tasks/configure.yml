---
- name: Write the secrets
  ansible.builtin.copy:
    # ssh refuses a key whose last line has no end.
    content: "{{ service_files[item] | regex_replace('\\n$', '') }}\n"
    dest: "{{ service_etc }}/secrets/{{ item }}"
    owner: "{{ service_user }}"
    group: "{{ service_user }}"
    mode: "0400"
  loop: "{{ service_files.keys() | list }}"
  no_log: true
  diff: false
  register: service_secrets_written

# Beside the real file, since paths in it are relative. The copy module would validate it in another folder.
- name: Propose the settings
  ansible.builtin.template:
    src: config.yml.j2
    dest: "{{ service_etc }}/proposed.yml"
    owner: root
    group: "{{ service_user }}"
    mode: "0640"
  no_log: true
  diff: false

# An empty plan reads the settings and the inventory, and touches neither a node nor the database.
- name: Validate the settings with the new release, as the service's user
  ansible.builtin.command:
    argv: [runuser, --user, "{{ service_user }}", --, "{{ service_release }}/bin/gpu-runbooks", --config, "{{ service_etc }}/proposed.yml", plan, "-"]
    stdin: "[]"
    chdir: "{{ service_home }}"
  environment:
    LC_ALL: C.UTF-8
  changed_when: false
  when: not ansible_check_mode

- name: Adopt the settings
  ansible.builtin.template:
    src: config.yml.j2
    dest: "{{ service_etc }}/config.yml"
    owner: root
    group: "{{ service_user }}"
    mode: "0640"
  no_log: true
  diff: false
  register: service_settings_written

- name: Find secrets that are no longer wanted
  ansible.builtin.find:
    paths: "{{ service_etc }}/secrets"
    excludes: "{{ service_files.keys() | list }}"
  register: service_unwanted

- name: Remove the unwanted secrets
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ service_unwanted.files | map(attribute='path') | list }}"
  diff: false
