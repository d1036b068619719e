---
- name: Refuse a node that has no provider
  gpu.runbooks.stop:
    reason: no_provider
    msg: The node has no provider to replace it. Set runbook_provider, with the type ec2, scheduler or role.
  when: runbook_provider.type | default('') not in ['ec2', 'scheduler', 'role']

- name: "EC2: {{ runbook_provider_state }}"
  gpu.runbooks.ec2:
    state: "{{ runbook_provider_state }}"
    instance_id: "{{ runbook_provider.instance_id | default('') }}"
    region: "{{ runbook_provider.region | default('') }}"
    asset_tag: "{{ runbook_found.snapshot.asset_tag | default('', true) }}"
    # From hostvars, since delegation would give the delegate's own.
    names:
      - "{{ inventory_hostname }}"
      - "{{ runbook_scheduler_node }}"
      - "{{ hostvars[inventory_hostname].ansible_host | default(inventory_hostname) }}"
    timeout: "{{ runbook_boot_timeout }}"
  delegate_to: localhost
  become: false
  environment: "{{ runbook_provider.environment | default({}) }}"
  when: runbook_provider.type | default('') == 'ec2'

- name: Ask the scheduler's power saving or autoscaler
  ansible.builtin.import_tasks: scheduler.yml
  vars:
    runbook_fence_state: "{{ 'handed_back' if runbook_provider_state == 'replaced' else 'replaceable' }}"
    runbook_fence_subject: "{{ runbook_boot_timeout | string }}"
  when: runbook_provider.type | default('') == 'scheduler'

- name: Ask the site's own role
  when: runbook_provider.type | default('') == 'role'
  block:
    - name: Load the role, and run it if the node is to be replaced
      ansible.builtin.include_role:
        name: "{{ runbook_provider.role }}"
        apply:
          when: runbook_provider_state == 'replaced' and not ansible_check_mode
  rescue:
    - name: Report the role's failure
      gpu.runbooks.stop:
        reason: "{{ 'provider_failed' if runbook_provider_state == 'replaced' else 'no_provider' }}"
        msg: The role in runbook_provider is missing or has failed. Read its output, and check the guest at the provider.
