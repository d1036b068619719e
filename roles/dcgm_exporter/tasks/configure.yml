---
- name: Make the folders
  ansible.builtin.file:
    path: "{{ item | dirname }}"
    state: directory
    mode: "0755"
  loop: ["{{ dcgm_exporter_counters }}", "{{ dcgm_exporter_drop_in }}"]

- name: Write the counters
  ansible.builtin.template:
    src: counters.csv.j2
    dest: "{{ dcgm_exporter_counters }}"
    mode: "0644"
  register: dcgm_exporter_counters_written

- name: Add to NVIDIA's unit
  ansible.builtin.template:
    src: gpu-runbooks.conf.j2
    dest: "{{ dcgm_exporter_drop_in }}"
    mode: "0644"
  register: dcgm_exporter_unit_written

- name: Have Slurm tell the exporter which job has which GPU
  ansible.builtin.template:
    src: job-map.sh.j2
    dest: "{{ item }}"
    mode: "0755"
    validate: sh -n %s
  loop: "{{ dcgm_exporter_slurm_hooks }}"
