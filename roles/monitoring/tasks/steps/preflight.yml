---
- name: Refuse an address that is not the service's
  ansible.builtin.assert:
    that: monitoring_service_url is match('https?://[^/@?#\s]+(/[^?#\s]*)?$') and '/api/v1' not in monitoring_service_url
    fail_msg: monitoring_service_url must be like https://runbooks.example.org:9480, with no password and no /api/v1.
    quiet: true
