---
dcgm_exporter_address: ""
dcgm_exporter_port: 9400
dcgm_exporter_add_repository: false
dcgm_exporter_packages:
  - datacenter-gpu-manager-4-cuda{{ dcgm_exporter_cuda }}
  - datacenter-gpu-manager-exporter
dcgm_exporter_extra_counters: []
dcgm_exporter_options: []
dcgm_exporter_slurm_hooks: []
