---
# Not a handler, which would be forgotten if the play failed between a change and the reload.
# monitoring_files: what the server reads at a reload. monitoring_written: the tasks that write them.
- name: Find files that are newer than the last reload
  ansible.builtin.shell: |
    test -e {{ monitoring_stamp | quote }} || exec echo never reloaded
    find -H {{ monitoring_files | map('quote') | join(' ') }} -newer {{ monitoring_stamp | quote }} 2>&1 || true
  register: monitoring_newer
  changed_when: false
  check_mode: false

- name: Apply the changed files
  when: monitoring_newer.stdout != '' or monitoring_written | select('changed') | list | length > 0
  block:
    - name: Reload the server
      ansible.builtin.shell: date +%s.%N && {{ monitoring_reload }}  # noqa: command-instead-of-shell
      register: monitoring_reloaded
      changed_when: true

    # A signal succeeds even if the server then rejects the files, or cannot read them.
    - name: Wait until the server reports a successful reload
      ansible.builtin.uri:
        url: "{{ monitoring_url }}/metrics"
        use_proxy: false
        # The certificate is for the name that others use, and nothing secret is sent.
        validate_certs: false
        return_content: true
      register: monitoring_metrics
      until: monitoring_loaded_at | float >= monitoring_reloaded.stdout_lines[0] | float
      retries: 15
      delay: 1
      vars:
        monitoring_loaded_at: >-
          {{ monitoring_metrics.content | default('')
          | regex_findall('(?m)^(?:prometheus|alertmanager)_config_last_reload_success_timestamp_seconds (.+)') | join }}
      # Its answer is hundreds of lines.
      no_log: true
      ignore_errors: true
      when: monitoring_url != '' and not ansible_check_mode

    - name: Require a successful reload
      ansible.builtin.assert:
        that: monitoring_metrics is not failed
        fail_msg: >-
          The server at {{ monitoring_url }} has not loaded the new files. See its log, and whether that is its address:
          {{ monitoring_metrics.msg | default('') }}
        quiet: true

    - name: Record the reload
      ansible.builtin.file:
        path: "{{ monitoring_stamp }}"
        state: touch
        mode: "0644"
