---
- name: Replace the settings, if the new ones are valid
  ansible.builtin.copy:  # noqa: risky-file-permissions
    # The owner and the mode stay the site's.
    content: "{{ monitoring_plan.text | string }}"
    dest: "{{ monitoring_config }}"
    follow: true
    backup: true
    validate: sh -ec {{ monitoring_beside | quote | replace('%', '%%') }} sh %s
  vars:
    # Paths in the file are relative to its folder, so it is checked there.
    monitoring_beside: |
      proposed=$(mktemp {{ monitoring_config | quote }}.XXXXXX)
      trap 'rm "$proposed"' EXIT
      cat "$1" >"$proposed"
      {{ monitoring_check }} "$proposed"
  # A diff's context could hold the site's passwords.
  diff: false
  register: monitoring_adopted

- name: Show what was added to the settings
  ansible.builtin.debug:
    msg: "{{ monitoring_plan.ours.splitlines() }}"
  when: ansible_diff_mode and monitoring_adopted is changed
