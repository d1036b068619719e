---
# meta/argument_specs.yml describes each of these.
slurm_check_state: present
slurm_check_hooks: [prolog, health_check]
slurm_check_conf: /etc/slurm/slurm.conf
slurm_check_edit_conf: false
slurm_check_interval: 300
slurm_check_dir: /usr/local/libexec/gpu-runbooks
slurm_check_environment: {}
slurm_check_wait: 5
slurm_check_boot_grace: 300
slurm_check_drain_unchecked: false
slurm_check_service_url: null
slurm_check_token_file: /etc/slurm/gpu-runbooks.token
