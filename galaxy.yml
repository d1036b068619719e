---
namespace: gpu
name: runbooks
version: 0.1.0
description: Runbooks that repair failed NVIDIA GPUs safely, under Slurm, Kubernetes or no scheduler
readme: README.md
authors:
  - The gpu-runbooks maintainers
tags: [infrastructure, linux, monitoring, gpu, nvidia, slurm, kubernetes]
license: []
repository: ""
build_ignore:
  - .*
  - "*.lock"
  - Containerfile
  - ansible.cfg
  - benchmarks
  - constraints.txt
  - deploy/helm
  - dist
  - gpu_runbooks
  - molecule
  - playbooks/collections
  - pyproject.toml
  - tests
