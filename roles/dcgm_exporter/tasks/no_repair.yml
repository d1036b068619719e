---
- name: Read the node's clock and ledger
  ansible.builtin.shell: |
    date +%s
    test ! -e /var/lib/gpu-runbooks/ledger.json || cat /var/lib/gpu-runbooks/ledger.json
  register: dcgm_exporter_ledger
  changed_when: false
  check_mode: false

- name: Refuse a node in repair, where whatever opens a GPU would make the reset fail
  ansible.builtin.assert:
    that: dcgm_exporter_lease.expires_at | default(0) <= dcgm_exporter_ledger.stdout_lines[0] | int
    fail_msg: "{{ dcgm_exporter_lease.runbook | default('A runbook') }} is at work on this node. Run again when it has ended."
    quiet: true
  vars:
    dcgm_exporter_lease: "{{ (dcgm_exporter_ledger.stdout_lines[1:] | join | default('{}', true) | from_json).lease | default({}, true) }}"
