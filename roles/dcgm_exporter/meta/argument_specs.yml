---
argument_specs:
  main:
    short_description: Run NVIDIA's DCGM and dcgm-exporter with the counters that the alert rules need
    options:
      dcgm_exporter_address:
        description: The address to listen on. Empty is every address.
        type: str
      dcgm_exporter_port:
        description: The port to listen on.
        type: int
      dcgm_exporter_add_repository:
        description: Add NVIDIA's CUDA repository, which also offers drivers to the node's next upgrade.
        type: bool
      dcgm_exporter_extra_counters:
        description: More lines for the counters file.
        type: list
        elements: str
      dcgm_exporter_options:
        description: More arguments for dcgm-exporter, one an item.
        type: list
        elements: str
      dcgm_exporter_slurm_hooks:
        description: Paths that Slurm runs as a prolog and as an epilog, for a script that labels metrics with their job.
        type: list
        elements: str
