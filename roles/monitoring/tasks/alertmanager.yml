---
- name: Wire Alertmanager
  vars:
    monitoring_config: "{{ monitoring_alertmanager_config }}"
    monitoring_check: "{{ monitoring_amtool }} check-config"
  block:
    - name: Refuse an empty token
      ansible.builtin.assert:
        that: monitoring_token | default('', true) | trim | length > 0
        fail_msg: monitoring_token must be the service's token for senders.
        quiet: true

    - name: Plan the change
      ansible.builtin.import_tasks: steps/plan.yml
      vars:
        monitoring_wired: "{{ monitoring_read.content | b64decode | gpu.runbooks.wired_alertmanager(monitoring_routing) }}"

    - name: Make our folder
      ansible.builtin.file:
        path: "{{ monitoring_alertmanager_folder }}"
        state: directory
        mode: "0755"

    - name: Find the group that may read the token
      ansible.builtin.getent:
        database: group
        key: "{{ monitoring_alertmanager_group }}"
      when: monitoring_alertmanager_group | string is not match('[0-9]+$')

    # Alertmanager reads it for each request, so a new one needs no reload.
    - name: Write the token
      ansible.builtin.copy:
        content: "{{ monitoring_token | trim }}\n"
        dest: "{{ monitoring_alertmanager_folder }}/token"
        owner: root
        group: "{{ monitoring_alertmanager_group }}"
        mode: "0440"
      no_log: true
      diff: false

    - name: Add the routes and the receiver
      ansible.builtin.import_tasks: steps/adopt.yml

    - name: Reload Alertmanager
      ansible.builtin.import_tasks: steps/reload.yml
      vars:
        monitoring_files: ["{{ monitoring_config }}"]
        monitoring_written: ["{{ monitoring_adopted }}"]
        monitoring_stamp: "{{ monitoring_alertmanager_folder }}/.alertmanager-reloaded"
        monitoring_reload: "{{ monitoring_alertmanager_reload }}"
        monitoring_url: "{{ monitoring_alertmanager_url }}"
