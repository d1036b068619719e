---
- name: Add NVIDIA's repository
  ansible.builtin.get_url:
    url: "{{ dcgm_exporter_repository }}/cuda-{{ dcgm_exporter_system }}.repo"
    dest: /etc/yum.repos.d/cuda-{{ dcgm_exporter_system }}.repo
    mode: "0644"
    backup: true
  register: dcgm_exporter_repository_added
  when: dcgm_exporter_add_repository | bool

- name: Install DCGM and the exporter
  ansible.builtin.dnf:
    name: "{{ dcgm_exporter_packages }}"
    # DCGM's closed modules, which profiling metrics need, are only recommended.
    install_weak_deps: true
  when: not (ansible_check_mode and dcgm_exporter_repository_added is changed)
