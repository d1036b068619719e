---
- name: Wire Alertmanager
  vars:
    monitoring_config: "{{ monitoring_alertmanager_config }}"
    monitoring_check: "{{ monitoring_amtool }} check-config"
  block:
    - name: Refuse what cannot be a token
      ansible.builtin.assert:
        that: (monitoring_token | default('', true) | trim).splitlines() | length == 1
        fail_msg: monitoring_token must be the service's token for senders, on one line.
        quiet: true

    - name: Plan the change
      ansible.builtin.import_tasks: steps/plan.yml
      vars:
        monitoring_wired: "{{ monitoring_read.content | b64decode | gpu.runbooks.wired_alertmanager(monitoring_routing) }}"

    - name: Check the token and who may read it
      ansible.builtin.import_tasks: steps/try_token.yml

    - name: Make our folder
      ansible.builtin.file:
        path: "{{ monitoring_alertmanager_folder }}"
        state: directory
        mode: "0755"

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
