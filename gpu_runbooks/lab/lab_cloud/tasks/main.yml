---
# The provider of the lab's cloud guests. A site's role for its own cloud has the same shape.
- name: Move the guest to another host
  ansible.builtin.command:
    argv: ["{{ lab_cloud }}", replace, "{{ inventory_hostname }}"]
  delegate_to: localhost
  become: false
  changed_when: true
