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
