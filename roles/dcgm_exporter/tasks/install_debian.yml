---
- name: Add NVIDIA's repository
  ansible.builtin.apt:
    deb: "{{ dcgm_exporter_repository }}/cuda-keyring_1.1-1_all.deb"
  register: dcgm_exporter_repository_added
  when: dcgm_exporter_add_repository | bool

- name: Install DCGM and the exporter
  ansible.builtin.apt:
    name: "{{ dcgm_exporter_packages }}"
    # DCGM's closed modules, which profiling metrics need, are only recommended.
    install_recommends: true
    # Never at the cost of a package that the site has, such as DCGM 3.
    fail_on_autoremove: true
    # The services start once they have our settings, and no repair is going on. Even a dry run would swap the file.
    policy_rc_d: "{{ omit if ansible_check_mode else 101 }}"
    update_cache: "{{ not ansible_check_mode }}"
    cache_valid_time: "{{ 0 if dcgm_exporter_repository_added is changed or ansible_check_mode else 3600 }}"
  when: not (ansible_check_mode and dcgm_exporter_repository_added is changed)
