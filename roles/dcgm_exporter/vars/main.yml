---
dcgm_exporter_counters: /etc/dcgm-exporter/gpu-runbooks.csv
dcgm_exporter_drop_in: /etc/systemd/system/nvidia-dcgm-exporter.service.d/gpu-runbooks.conf
dcgm_exporter_started: /etc/dcgm-exporter/.gpu-runbooks-started
# Under /run, so that no job outlives a reboot.
dcgm_exporter_jobs: /run/dcgm-exporter-jobs

dcgm_exporter_cuda: "{{ dcgm_exporter_smi.stdout | regex_findall('CUDA (?:UMD )?Version *: *([0-9]+)') | first }}"
dcgm_exporter_system: >-
  {{ 'rhel' ~ ansible_facts.distribution_major_version if ansible_facts.os_family == 'RedHat'
  else 'ubuntu' ~ ansible_facts.distribution_version | replace('.', '') if ansible_facts.distribution == 'Ubuntu'
  else 'debian' ~ ansible_facts.distribution_major_version }}
dcgm_exporter_repository: >-
  https://developer.download.nvidia.com/compute/cuda/repos/{{ dcgm_exporter_system }}/{{
  'sbsa' if ansible_facts.architecture == 'aarch64' else ansible_facts.architecture }}

dcgm_exporter_host: "{{ '[' ~ dcgm_exporter_address ~ ']' if ':' in dcgm_exporter_address else dcgm_exporter_address }}"
# In milliseconds. The alert rules count on both.
dcgm_exporter_pace: [--collect-interval=10000, --xid-count-window-size=300000]
# Without --remote-hostengine-info, as in NVIDIA's unit: with it, every node would call itself localhost.
dcgm_exporter_arguments: >-
  {{ ['--collectors=' ~ dcgm_exporter_counters, '--address=' ~ dcgm_exporter_host ~ ':' ~ dcgm_exporter_port] + dcgm_exporter_pace
  + (['--hpc-job-mapping-dir=' ~ dcgm_exporter_jobs] if dcgm_exporter_slurm_hooks else []) + dcgm_exporter_options }}

dcgm_exporter_is_stale: >-
  {{ dcgm_exporter_newer.stdout != '' or dcgm_exporter_counters_written is changed or dcgm_exporter_unit_written is changed }}
