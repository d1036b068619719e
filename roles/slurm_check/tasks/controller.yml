---
- name: Install or remove the report of failed jobs
  gpu.runbooks.slurm_check:
    on_controller: true
    hooks: "{{ ['job_failed'] if slurm_check_state == 'present' and slurm_check_service_url else [] }}"
    folder: "{{ slurm_check_dir }}"
    conf: "{{ slurm_check_conf }}"
    edit_conf: "{{ slurm_check_edit_conf }}"
    environment: "{{ slurm_check_environment }}"
    service_url: "{{ slurm_check_service_url }}"
    token_file: "{{ slurm_check_token_file }}"
  register: slurm_check_result

- name: Put it into effect
  ansible.builtin.import_tasks: configure.yml

- name: Say that an older Slurm needs a restart
  ansible.builtin.debug:
    msg: Before Slurm 23.11, restart slurmctld too. Its reconfiguring does not notice a new EpilogSlurmctld.
  when: slurm_check_service_url is truthy and slurm_check_result.edits | length > 0
