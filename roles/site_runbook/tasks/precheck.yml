---
# A recorded action is never retried, so a missing role must be found before that.
- name: Check that the site's role can be loaded
  block:
    - name: Load the role, and run none of its tasks
      ansible.builtin.include_role:
        name: "{{ runbook_name }}"
        apply:
          when: false
  rescue:
    - name: Refuse a role that cannot be loaded
      gpu.runbooks.stop:
        reason: bad_setting
        msg: The role {{ runbook_name }} is not on Ansible's roles_path, or cannot be read.
