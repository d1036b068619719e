---
# Once the act is written down it is never tried again, so a role that is missing must show before that.
- name: See that the site's role can be loaded
  block:
    - name: Load it, and run none of its tasks
      ansible.builtin.include_role:
        name: "{{ runbook_name }}"
        apply:
          when: false
  rescue:
    - name: Refuse to drain a node for nothing
      gpu.runbooks.stop:
        reason: bad_setting
        msg: The role {{ runbook_name }} is not on Ansible's roles_path, or cannot be read.
