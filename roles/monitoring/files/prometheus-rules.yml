---
# Alert rules for dcgm-exporter, node_exporter and gpu-runbooks. docs/monitoring.md#alerts explains them.
# A node is `Hostname` or, in newer exporters, `hostname`; `instance` must differ from node to node.
groups:
  # Part of the minute in which a hard fault must reach the service.
  - name: gpu-runbooks.faults
    interval: 10s
    rules:
      # dcgm-exporter 4.9 has new default names, some with new units. These rules record them under the earlier names,
      # which the other rules and the dashboards read. An exporter that serves the earlier name too is left out.
      - record: DCGM_FI_DEV_GPU_TEMP
        expr: |
          label_replace(DCGM_FI_DEV_GPU_TEMP_CELSIUS,
            "DCGM_FI_DRIVER_VERSION", "$1", "DCGM_FI_SYSTEM_DRIVER_VERSION", "(.+)")
          unless on (UUID) DCGM_FI_DEV_GPU_TEMP{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_MEMORY_TEMP
        expr: DCGM_FI_DEV_MEMORY_TEMP_CELSIUS unless on (UUID) DCGM_FI_DEV_MEMORY_TEMP{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_POWER_USAGE
        expr: DCGM_FI_DEV_BOARD_POWER_WATTS unless on (UUID) DCGM_FI_DEV_POWER_USAGE{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_POWER_MGMT_LIMIT
        expr: DCGM_FI_DEV_BOARD_POWER_LIMIT_REQUESTED_WATTS unless on (UUID) DCGM_FI_DEV_POWER_MGMT_LIMIT{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_SM_CLOCK
        expr: DCGM_FI_DEV_SM_CLOCK_HERTZ / 1e6 unless on (UUID) DCGM_FI_DEV_SM_CLOCK{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_MEM_CLOCK
        expr: DCGM_FI_DEV_MEMORY_CLOCK_HERTZ / 1e6 unless on (UUID) DCGM_FI_DEV_MEM_CLOCK{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_GPU_UTIL
        expr: DCGM_FI_DEV_GPU_UTIL_RATIO * 100 unless on (UUID) DCGM_FI_DEV_GPU_UTIL{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_FB_USED
        expr: DCGM_FI_DEV_FB_USED_BYTES / 2 ^ 20 unless on (UUID) DCGM_FI_DEV_FB_USED{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_FB_FREE
        expr: DCGM_FI_DEV_FB_FREE_BYTES / 2 ^ 20 unless on (UUID) DCGM_FI_DEV_FB_FREE{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_PROF_GR_ENGINE_ACTIVE
        expr: DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO unless on (UUID) DCGM_FI_PROF_GR_ENGINE_ACTIVE{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_PROF_PIPE_TENSOR_ACTIVE
        expr: DCGM_FI_PROF_TENSOR_UTIL_RATIO unless on (UUID) DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_PROF_DRAM_ACTIVE
        expr: DCGM_FI_PROF_DRAM_UTIL_RATIO unless on (UUID) DCGM_FI_PROF_DRAM_ACTIVE{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_XID_ERRORS
        expr: DCGM_FI_DEV_XID_ERROR unless on (UUID) DCGM_FI_DEV_XID_ERRORS{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS
        expr: DCGM_FI_DEV_ROW_REMAP_CORRECTABLE_TOTAL unless on (UUID) DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS
        expr: |
          DCGM_FI_DEV_ROW_REMAP_UNCORRECTABLE_TOTAL
          unless on (UUID) DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_ROW_REMAP_FAILURE
        expr: DCGM_FI_DEV_ROW_REMAP_FAILED unless on (UUID) DCGM_FI_DEV_ROW_REMAP_FAILURE{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_RETIRED_SBE
        expr: DCGM_FI_DEV_PAGE_RETIRED_SBE_TOTAL unless on (UUID) DCGM_FI_DEV_RETIRED_SBE{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_RETIRED_DBE
        expr: DCGM_FI_DEV_PAGE_RETIRED_DBE_TOTAL unless on (UUID) DCGM_FI_DEV_RETIRED_DBE{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_RETIRED_PENDING
        expr: DCGM_FI_DEV_PAGE_RETIRED_PENDING unless on (UUID) DCGM_FI_DEV_RETIRED_PENDING{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_PCIE_REPLAY_COUNTER
        expr: DCGM_FI_DEV_PCIE_REPLAY_TOTAL unless on (UUID) DCGM_FI_DEV_PCIE_REPLAY_COUNTER{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL
        expr: |
          DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_TOTAL
          unless on (UUID) DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL
        expr: |
          DCGM_FI_DEV_NVLINK_CRC_DATA_ERROR_TOTAL
          unless on (UUID) DCGM_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL
        expr: |
          DCGM_FI_DEV_NVLINK_REPLAY_ERROR_TOTAL
          unless on (UUID) DCGM_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL
        expr: |
          DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_TOTAL
          unless on (UUID) DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_NVLINK_ERROR_DL_CRC
        expr: DCGM_FI_DEV_NVLINK_CRC_ERROR_TOTAL unless on (UUID) DCGM_FI_DEV_NVLINK_ERROR_DL_CRC{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_NVLINK_ERROR_DL_RECOVERY
        expr: DCGM_FI_DEV_NVLINK_RECOVERY_TOTAL unless on (UUID) DCGM_FI_DEV_NVLINK_ERROR_DL_RECOVERY{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_NVLINK_ERROR_DL_REPLAY
        expr: DCGM_FI_DEV_NVLINK_REPLAY_TOTAL unless on (UUID) DCGM_FI_DEV_NVLINK_ERROR_DL_REPLAY{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_NVLINK_COUNT_RX_ERRORS
        expr: DCGM_FI_DEV_NVLINK_RX_ERROR_TOTAL unless on (UUID) DCGM_FI_DEV_NVLINK_COUNT_RX_ERRORS{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS
        expr: |
          DCGM_FI_DEV_NVLINK_RECOVERY_EVENT_TOTAL
          unless on (UUID) DCGM_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS{renamed=""}
        labels: { renamed: "true" }
      - record: DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL
        expr: |
          DCGM_FI_DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND / 1e6
          unless on (UUID) DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL{renamed=""}
        labels: { renamed: "true" }

      # A stock exporter has only the gauge, which keeps its last code for good. There only a change counts.
      # Its past is read under both names, since the recorded one has no past when these rules are first loaded.
      - record: gpu:xids:recent
        expr: |
          max by (instance, node, Hostname, hostname, gpu, UUID, xid) (DCGM_EXP_XID_ERRORS_COUNT{xid=~"[1-9].*"} > 0)
          or count_values by (instance, node, Hostname, hostname, gpu, UUID) ("xid",
            max by (instance, node, Hostname, hostname, gpu, UUID) (DCGM_FI_DEV_XID_ERRORS > 0)
            unless on (UUID) DCGM_EXP_XID_ERRORS_COUNT
            unless on (UUID) (
              max by (UUID, err_code) (DCGM_FI_DEV_XID_ERRORS)
              == max by (UUID, err_code) (
                last_over_time(DCGM_FI_DEV_XID_ERRORS[10m] offset 5m)
                or last_over_time(DCGM_FI_DEV_XID_ERROR[10m] offset 5m))))

      - alert: GpuXidFallenOffBus
        expr: gpu:xids:recent{xid="79"}
        labels: { tier: page, fault: gpu_lost }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: Xid {{ $labels.xid }},
            fallen off the bus
          runbook_url: docs/runbooks/drain_and_reboot.md

      - alert: GpuXidHardware
        expr: gpu:xids:recent{xid=~"46|54|62|109|110|119|120|143|151|156|158|159"}
        labels: { tier: page, fault: xid }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: Xid {{ $labels.xid }},
            firmware or hardware
          runbook_url: docs/runbooks/gpu_reset.md

      - alert: GpuXidMemory
        expr: gpu:xids:recent{xid=~"48|95|140"}
        labels: { tier: page, fault: ecc_uncorrectable }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: Xid {{ $labels.xid }},
            uncorrectable memory error
          runbook_url: docs/runbooks/page_retirement.md

      - alert: GpuXidRemapFailed
        expr: gpu:xids:recent{xid="64"}
        labels: { tier: page, fault: remap_failure }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: Xid {{ $labels.xid }},
            bad memory was not remapped
          runbook_url: docs/runbooks/rma.md

      - alert: GpuXidNvlink
        expr: gpu:xids:recent{xid=~"74|136|155"}
        labels: { tier: page, fault: nvlink }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: Xid {{ $labels.xid }},
            NVLink
          runbook_url: docs/runbooks/gpu_reset.md

      # Held for a day, so that the digest has it.
      - alert: GpuXidApplication
        expr: |
          max_over_time(gpu:xids:recent{xid=~"8|11|13|14|25|31|32|3[7-9]|40|41|4[3-5]|60|6[6-9]|7[0-2]|7[5-7]"}[1d])
          or max_over_time(gpu:xids:recent{xid=~"80|8[2-6]|88|89|93|9[6-9]|10[0-8]|12[6-9]|13[0-5]"}[1d])
          or max_over_time(gpu:xids:recent{xid=~"137|139|141|152|153|162"}[1d])
        labels: { tier: digest, fault: xid }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: Xid {{ $labels.xid }},
            an application's error or a notice
          runbook_url: docs/runbooks/investigate.md

      # What the rules above leave, codes of future drivers too.
      - alert: GpuXidOther
        expr: |
          gpu:xids:recent{
            xid!~"79|46|54|62|109|110|119|120|143|151|156|158|159|48|95|140|64|74|136|155",
            xid!~"8|11|13|14|25|31|32|3[7-9]|40|41|4[3-5]|60|6[6-9]|7[0-2]|7[5-7]",
            xid!~"80|8[2-6]|88|89|93|9[6-9]|10[0-8]|12[6-9]|13[0-5]",
            xid!~"137|139|141|152|153|162"}
        labels: { tier: hour, fault: xid }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: Xid {{ $labels.xid }},
            which needs a look
          runbook_url: docs/runbooks/investigate.md

      # Not increase(): each job starts a new series, and what a reset has cleared must stop counting.
      - alert: GpuEccUncorrectable
        expr: |
          max by (instance, node, Hostname, hostname, gpu, UUID) (DCGM_FI_DEV_ECC_DBE_VOL_TOTAL)
          - on (UUID) group_left min by (UUID) (min_over_time(DCGM_FI_DEV_ECC_DBE_VOL_TOTAL[5m])) > 0
        labels: { tier: page, fault: ecc_uncorrectable }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: new uncorrectable
            memory errors
          runbook_url: docs/runbooks/page_retirement.md

      - alert: GpuRemapPending
        expr: max by (instance, node, Hostname, hostname, gpu, UUID) (DCGM_FI_DEV_ROW_REMAP_PENDING) > 0
        labels: { tier: page, fault: remap_pending }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: a row remap waits for a
            reset
          runbook_url: docs/runbooks/page_retirement.md

      - alert: GpuRemapFailed
        expr: max by (instance, node, Hostname, hostname, gpu, UUID) (DCGM_FI_DEV_ROW_REMAP_FAILURE) > 0
        labels: { tier: page, fault: remap_failure }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: a row remap has failed
          runbook_url: docs/runbooks/rma.md

      - alert: GpuRetirementPending
        expr: max by (instance, node, Hostname, hostname, gpu, UUID) (DCGM_FI_DEV_RETIRED_PENDING) > 0
        labels: { tier: page, fault: remap_pending }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: a page waits to be
            retired
          runbook_url: docs/runbooks/page_retirement.md

      - alert: GpuMissing
        expr: |
          group by (instance, node, Hostname, hostname, gpu, UUID) (last_over_time(DCGM_FI_DEV_GPU_TEMP[10m]))
          unless on (UUID) DCGM_FI_DEV_GPU_TEMP
          and on (instance) DCGM_FI_DEV_GPU_TEMP
        for: 20s
        labels: { tier: page, fault: gpu_lost }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }} is gone from a node that
            still reports others
          runbook_url: docs/runbooks/drain_and_reboot.md

      - alert: GpuExporterDown
        expr: max by (instance, node, Hostname, hostname) (up{job=~".*dcgm.*"}) == 0
        for: 20s
        labels: { tier: page, fault: unknown }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }}: the node, its driver or its exporter is
            silent
          runbook_url: docs/runbooks/investigate.md

      - alert: GpuExporterEmpty
        expr: |
          max by (instance, node, Hostname, hostname) (up{job=~".*dcgm.*"}) == 1
          unless on (instance) (DCGM_FI_DEV_GPU_TEMP or DCGM_FI_DEV_GPU_TEMP_CELSIUS)
        for: 20s
        labels: { tier: page, fault: gpu_lost }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }}: the exporter answers, but knows no GPU
          runbook_url: docs/runbooks/investigate.md

      # PromQL has no bit test. The bits are 8 hardware slowdown, 32 and 64 heat, 128 power brake.
      - alert: GpuOverheating
        expr: |
          group by (instance, node, Hostname, hostname, gpu, UUID) (
            floor(DCGM_FI_DEV_CLOCKS_EVENT_REASONS / 64) % 2 == 1)
        for: 20s
        labels: { tier: page, fault: thermal }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: the hardware cuts its
            clocks because of heat
          runbook_url: docs/runbooks/power_cap.md

  - name: gpu-runbooks.trends
    interval: 1m
    rules:
      # Even an idle GPU uses energy. A hung driver can leave DCGM serving its last readings.
      # It reads both names itself, since a recorded series has samples between the scrapes too.
      - alert: GpuMetricsFrozen
        expr: |
          max by (instance, node, Hostname, hostname) (
            changes(DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION[3m]) or changes(DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL[3m])) == 0
          and on (instance) (
            count_over_time(DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION[3m]) >= 3
            or count_over_time(DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL[3m]) >= 3)
          and on (instance) (DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION > 0 or DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL > 0)
        for: 2m
        labels: { tier: hour, fault: driver_hang }
        annotations:
          summary: "{{ or $labels.Hostname $labels.hostname $labels.instance }}: the exporter repeats old readings"
          runbook_url: docs/runbooks/investigate.md

      - record: node:gpus:count
        expr: |
          count by (instance, node, Hostname, hostname) (
            group by (instance, node, Hostname, hostname, UUID) (DCGM_FI_DEV_GPU_TEMP))

      # For a node that came back without one. It counts, so a replaced board is no loss.
      - alert: GpuCountDropped
        expr: node:gpus:count < max_over_time(node:gpus:count[1d])
        for: 10m
        labels: { tier: hour, fault: gpu_lost }
        annotations:
          summary: "{{ or $labels.Hostname $labels.hostname $labels.instance }} has fewer GPUs than it had"
          runbook_url: docs/runbooks/investigate.md

      - alert: GpuCountersMissing
        expr: |
          group by (instance, node, Hostname, hostname) (DCGM_FI_DEV_GPU_TEMP)
          unless on (instance) DCGM_FI_DEV_CLOCKS_EVENT_REASONS
        for: 1h
        labels: { tier: digest, fault: unknown }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }}: the exporter lacks our counters, so some
            rules are blind
          runbook_url: docs/monitoring.md#the-counters

      - alert: GpuEccRising
        expr: |
          max by (instance, node, Hostname, hostname, gpu, UUID) (DCGM_FI_DEV_ECC_SBE_VOL_TOTAL)
          - on (UUID) group_left min by (UUID) (min_over_time(DCGM_FI_DEV_ECC_SBE_VOL_TOTAL[1h])) > 100
        labels: { tier: hour, fault: ecc_rate }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: over 100 corrected
            memory errors in an hour
          runbook_url: docs/runbooks/investigate.md

      - alert: GpuEccCreeping
        expr: |
          max by (instance, node, Hostname, hostname, gpu, UUID) (DCGM_FI_DEV_ECC_SBE_VOL_TOTAL)
          > on (UUID) group_left () (
            max by (UUID) (DCGM_FI_DEV_ECC_SBE_VOL_TOTAL offset 1h)
            > (max by (UUID) (DCGM_FI_DEV_ECC_SBE_VOL_TOTAL offset 2h)
              > max by (UUID) (DCGM_FI_DEV_ECC_SBE_VOL_TOTAL offset 3h)))
          unless on (UUID) ALERTS{alertname="GpuEccRising"}
        labels: { tier: digest, fault: ecc_rate }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: corrected memory errors
            rose in each of three hours
          runbook_url: docs/runbooks/investigate.md

      - alert: GpuRowsRemapped
        expr: |
          max by (instance, node, Hostname, hostname, gpu, UUID) (DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS)
          > on (UUID) group_left max by (UUID) (DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS offset 1d)
        labels: { tier: digest, fault: ecc_uncorrectable }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: rows were remapped
            after uncorrectable errors
          runbook_url: docs/runbooks/investigate.md

      - alert: GpuRetirementAtLimit
        expr: |
          max by (instance, node, Hostname, hostname, gpu, UUID) (
            DCGM_FI_DEV_RETIRED_SBE + DCGM_FI_DEV_RETIRED_DBE) >= 63
        labels: { tier: hour, fault: remap_failure }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: 63 or more pages are
            retired
          runbook_url: docs/runbooks/rma.md

      - alert: GpuHot
        expr: max by (instance, node, Hostname, hostname, gpu, UUID) (DCGM_FI_DEV_GPU_TEMP) >= 85
        for: 2m
        labels: { tier: hour, fault: thermal }
        annotations:
          summary: "{{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: 85 C or more"
          runbook_url: docs/runbooks/power_cap.md

      - alert: GpuMemoryHot
        expr: max by (instance, node, Hostname, hostname, gpu, UUID) (DCGM_FI_DEV_MEMORY_TEMP) >= 92
        for: 2m
        labels: { tier: hour, fault: thermal }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: its memory has 92 C or
            more
          runbook_url: docs/runbooks/power_cap.md

      - alert: GpuThermalThrottling
        expr: |
          group by (instance, node, Hostname, hostname, gpu, UUID) (
            floor(DCGM_FI_DEV_CLOCKS_EVENT_REASONS / 32) % 2 == 1)
        for: 5m
        labels: { tier: hour, fault: thermal }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: the driver cuts its
            clocks because of heat
          runbook_url: docs/runbooks/power_cap.md

      # A hardware slowdown that heat does not explain counts too.
      - alert: GpuPowerBrake
        expr: |
          group by (instance, node, Hostname, hostname, gpu, UUID) (
            floor(DCGM_FI_DEV_CLOCKS_EVENT_REASONS / 128) % 2 == 1
            or (
              floor(DCGM_FI_DEV_CLOCKS_EVENT_REASONS / 8) % 2 == 1
              and floor(DCGM_FI_DEV_CLOCKS_EVENT_REASONS / 64) % 2 == 0))
        for: 2m
        labels: { tier: hour, fault: unknown }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: the server's power
            brake or power supply cuts its clocks
          runbook_url: docs/runbooks/investigate.md

      # Hopper counts in the data-link (DL) fields. A GPU that has the older ones too counts the same errors in both.
      - record: gpu:nvlink_errors:sum
        expr: |
          max by (instance, node, Hostname, hostname, gpu, UUID) (
            sum by (instance, node, Hostname, hostname, gpu, UUID) (
              max by (instance, node, Hostname, hostname, gpu, UUID, __name__) (
                {__name__=~"DCGM_FI_DEV_NVLINK_(.+_ERROR_COUNT_TOTAL|COUNT_RX_ERRORS|COUNT_LINK_RECOVERY_EVENTS)"}))
            or label_replace(
              sum by (instance, node, Hostname, hostname, gpu, UUID) (
                max by (instance, node, Hostname, hostname, gpu, UUID, __name__) (
                  {__name__=~"DCGM_FI_DEV_NVLINK_ERROR_DL_.+"})),
              "layer", "data link", "", ""))

      - alert: GpuNvlinkErrors
        expr: |
          max by (instance, node, Hostname, hostname, gpu, UUID) (gpu:nvlink_errors:sum)
          - on (UUID) group_left min by (UUID) (min_over_time(gpu:nvlink_errors:sum[1h])) > 60
        labels: { tier: hour, fault: nvlink }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: over 60 NVLink errors
            in an hour
          runbook_url: docs/runbooks/investigate.md

      # 2 is "in progress", which is where it stays without Fabric Manager, and 4 is "failed". Some servers say 1,
      # "not started", when all is well.
      - alert: GpuFabricDown
        expr: |
          group by (instance, node, Hostname, hostname) (
            DCGM_FI_DEV_FABRIC_MANAGER_STATUS == 2 or DCGM_FI_DEV_FABRIC_MANAGER_STATUS == 4)
        for: 5m
        labels: { tier: hour, fault: fabric }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }}: GPUs have not joined the NVLink fabric
          runbook_url: docs/runbooks/investigate.md

      - alert: GpuPcieReplays
        expr: |
          max by (instance, node, Hostname, hostname, gpu, UUID) (DCGM_FI_DEV_PCIE_REPLAY_COUNTER)
          - on (UUID) group_left min by (UUID) (min_over_time(DCGM_FI_DEV_PCIE_REPLAY_COUNTER[1h])) > 480
        labels: { tier: hour, fault: pcie }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: over 480 PCIe replays
            in an hour
          runbook_url: docs/runbooks/investigate.md

  # Peers are the GPUs of one model on one node, and in one job where the exporter knows jobs. The yardstick is their
  # tertile on the bad side, not their median: half of a server's GPUs get air that the other half has warmed.
  - name: gpu-runbooks.work
    interval: 1m
    rules:
      - record: gpu:utilisation:avg5m
        expr: |
          max by (instance, node, Hostname, hostname, gpu, UUID, modelName, hpc_job, pod, exported_pod) (
            avg_over_time(DCGM_FI_DEV_GPU_UTIL[5m]))

      - record: gpu:busy:with_peers
        expr: |
          gpu:utilisation:avg5m >= 80
          and on (instance, modelName, hpc_job, pod, exported_pod)
          count by (instance, modelName, hpc_job, pod, exported_pod) (gpu:utilisation:avg5m >= 80) >= 3

      - record: gpu:busy_temperature:avg5m
        expr: |
          max by (instance, node, Hostname, hostname, gpu, UUID, modelName, hpc_job, pod, exported_pod) (
            avg_over_time(DCGM_FI_DEV_GPU_TEMP[5m]))
          and gpu:busy:with_peers

      - record: gpu:busy_clock:avg5m
        expr: |
          max by (instance, node, Hostname, hostname, gpu, UUID, modelName, hpc_job, pod, exported_pod) (
            avg_over_time(DCGM_FI_DEV_SM_CLOCK[5m]))
          and gpu:busy:with_peers

      - record: gpu:busy_pcie_lanes:avg5m
        expr: |
          max by (instance, node, Hostname, hostname, gpu, UUID, modelName, hpc_job, pod, exported_pod) (
            avg_over_time(DCGM_FI_DEV_PCIE_LINK_WIDTH[5m]))
          and gpu:busy:with_peers

      - alert: GpuHotterThanPeers
        expr: |
          gpu:busy_temperature:avg5m > on (instance, modelName, hpc_job, pod, exported_pod) group_left
          1.1 * quantile by (instance, modelName, hpc_job, pod, exported_pod) (2 / 3, gpu:busy_temperature:avg5m)
        for: 5m
        labels: { tier: hour, fault: thermal }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: over 10% hotter than
            its busy peers
          runbook_url: docs/runbooks/investigate.md

      # A lower power limit, such as power_cap sets, explains a lower clock.
      - alert: GpuSlowerThanPeers
        expr: |
          gpu:busy_clock:avg5m < on (instance, modelName, hpc_job, pod, exported_pod) group_left
          0.9 * quantile by (instance, modelName, hpc_job, pod, exported_pod) (1 / 3, gpu:busy_clock:avg5m)
          unless on (UUID) (
            DCGM_FI_DEV_POWER_MGMT_LIMIT < on (instance, modelName) group_left
            max by (instance, modelName) (DCGM_FI_DEV_POWER_MGMT_LIMIT))
        for: 5m
        labels: { tier: hour, fault: unknown }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: its clock is over 10%
            below its busy peers'
          runbook_url: docs/runbooks/investigate.md

      # Only at work, since a link may narrow at idle.
      - alert: GpuPcieNarrow
        expr: |
          gpu:busy_pcie_lanes:avg5m < on (instance, modelName, hpc_job, pod, exported_pod) group_left
          0.9 * quantile by (instance, modelName, hpc_job, pod, exported_pod) (1 / 3, gpu:busy_pcie_lanes:avg5m)
        for: 5m
        labels: { tier: hour, fault: pcie }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: fewer PCIe lanes than
            its busy peers
          runbook_url: docs/runbooks/investigate.md

      - alert: GpuLessBusyThanPeers
        expr: |
          gpu:utilisation:avg5m >= 5 < on (instance, modelName, hpc_job, pod, exported_pod) group_left
          0.9 * (quantile by (instance, modelName, hpc_job, pod, exported_pod) (
            1 / 3, gpu:utilisation:avg5m >= 5) >= 80)
          and on (instance, modelName, hpc_job, pod, exported_pod) gpu:busy:with_peers
        for: 10m
        labels: { tier: digest, fault: unknown }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }} GPU {{ $labels.gpu }}: its utilisation is over
            10% below its busy peers'
          runbook_url: docs/runbooks/investigate.md

      # A notebook also idles with its memory held. So the GPU must have worked steadily before, or its job's other
      # GPUs must be busy. Once found, a stall lasts until the GPU works or is given up.
      - record: gpu:stalled
        expr: |
          gpu:utilisation:avg5m < 5
          and on (UUID) min_over_time(DCGM_FI_DEV_FB_USED[20m]) > 1024
          and (
            min_over_time(gpu:utilisation:avg5m[15m] offset 15m) > 50
            or gpu:utilisation:avg5m and on (instance, hpc_job) gpu:busy:with_peers{hpc_job!=""}
            or gpu:stalled)

      - alert: GpuJobStalled
        expr: group by (instance, node, Hostname, hostname, hpc_job, pod, exported_pod) (gpu:stalled)
        for: 10m
        labels: { tier: hour, fault: job_stall }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }}: a job holds GPU memory, but has stopped
            working
          runbook_url: docs/runbooks/restart_job.md

      # A GPU that waits in NCCL for a dead rank shows full utilisation.
      - alert: GpuJobSpinning
        expr: |
          group by (instance, node, Hostname, hostname, hpc_job, pod, exported_pod) (
            gpu:utilisation:avg5m > 95
            and on (UUID) max by (UUID) (max_over_time(DCGM_FI_PROF_DRAM_ACTIVE[5m])) < 0.001
            and on (UUID) max by (UUID) (max_over_time(DCGM_FI_PROF_PIPE_TENSOR_ACTIVE[5m])) < 0.001)
        for: 10m
        labels: { tier: hour, fault: job_stall }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }}: a job's GPUs look busy, but touch no memory
          runbook_url: docs/runbooks/investigate.md

      - alert: GpuJobSlowed
        expr: |
          group by (instance, node, Hostname, hostname, hpc_job, pod, exported_pod) (
            gpu:utilisation:avg5m >= 5 < 0.8 * (min_over_time(gpu:utilisation:avg5m[30m] offset 30m) > 50)
            and on (UUID) min_over_time(DCGM_FI_DEV_FB_USED[40m]) > 1024)
        for: 15m
        labels: { tier: hour, fault: job_stall }
        annotations:
          summary: >-
            {{ or $labels.Hostname $labels.hostname $labels.instance }}: a job's GPUs have lost a fifth of their
            utilisation
          runbook_url: docs/diagnosis.md#a-job-that-has-slowed

  # From node_exporter's default collectors, unless a rule names another. Its `instance` or `node` must name the node.
  - name: gpu-runbooks.node
    interval: 30s
    rules:
      - alert: GpuNodePortDown
        expr: node_infiniband_state_id != 4 and max_over_time(node_infiniband_state_id[1d]) == 4
        for: 1m
        labels: { tier: page, fault: network }
        annotations:
          summary: "{{ $labels.instance }}: port {{ $labels.device }}/{{ $labels.port }} was up, and is down"
          runbook_url: docs/components.md

      - alert: GpuNodePortGone
        expr: |
          (max_over_time(node_infiniband_state_id[1h]) == 4 unless node_infiniband_state_id)
          and on (instance) node_scrape_collector_success{collector="infiniband"}
        for: 5m
        labels: { tier: hour, fault: network }
        annotations:
          summary: "{{ $labels.instance }}: port {{ $labels.device }}/{{ $labels.port }} is gone"
          runbook_url: docs/components.md

      # Not increase(), which would extrapolate one event to more.
      - alert: GpuNodePortFlapping
        expr: node_infiniband_link_downed_total - min_over_time(node_infiniband_link_downed_total[6h]) >= 2
        labels: { tier: hour, fault: network }
        annotations:
          summary: "{{ $labels.instance }}: port {{ $labels.device }}/{{ $labels.port }} keeps going down"
          runbook_url: docs/components.md

      - alert: GpuNodePortSlow
        expr: |
          node_infiniband_rate_bytes_per_second < max_over_time(node_infiniband_rate_bytes_per_second[1d])
          and node_infiniband_state_id == 4
        for: 2m
        labels: { tier: hour, fault: network }
        annotations:
          summary: "{{ $labels.instance }}: port {{ $labels.device }}/{{ $labels.port }} has become slower"
          runbook_url: docs/components.md

      - alert: GpuNodePortErrors
        expr: |
          increase(node_infiniband_symbol_error_total[1h]) + increase(node_infiniband_port_errors_received_total[1h])
          >= 120
        labels: { tier: hour, fault: network }
        annotations:
          summary: "{{ $labels.instance }}: port {{ $labels.device }}/{{ $labels.port }} has link errors"
          runbook_url: docs/components.md

      - alert: GpuNodeDriveLost
        expr: |
          (group by (instance, node, serial) (
            max_over_time(node_nvme_info{model!~"Amazon Elastic Block Store|nvme_card-pd|MSFT NVMe.*|Linux"}[1h]))
          unless on (instance, serial) node_nvme_info{state="live"})
          and on (instance) node_scrape_collector_success{collector="nvme"}
        for: 2m
        labels: { tier: page, fault: disk }
        annotations:
          summary: "{{ $labels.instance }}: the drive {{ $labels.serial }} has failed"
          runbook_url: docs/components.md

      - alert: GpuNodeArrayDegraded
        expr: node_md_disks{state="active"} < ignoring (state) node_md_disks_required
        for: 2m
        labels: { tier: hour, fault: disk }
        annotations:
          summary: "{{ $labels.instance }}: the array {{ $labels.device }} has lost a member"
          runbook_url: docs/components.md

      - alert: GpuNodeDiskReadOnly
        expr: |
          node_filesystem_readonly{fstype=~"ext4|xfs|btrfs"} == 1 and min_over_time(node_filesystem_readonly[1d]) == 0
        for: 1m
        labels: { tier: page, fault: disk }
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.mountpoint }} has become read-only"
          runbook_url: docs/components.md

      - alert: GpuNodeDiskFull
        expr: |
          node_filesystem_avail_bytes{fstype=~"ext4|xfs|btrfs"} < 2 ^ 30 < 0.01 * node_filesystem_size_bytes
          and node_filesystem_readonly == 0
        for: 10m
        labels: { tier: digest, fault: disk }
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.mountpoint }} is full"
          runbook_url: docs/components.md

      - alert: GpuNodeMemoryUncorrected
        expr: node_edac_uncorrectable_errors_total - min_over_time(node_edac_uncorrectable_errors_total[1h]) > 0
        labels: { tier: page, fault: memory }
        annotations:
          summary: "{{ $labels.instance }}: an uncorrected error in the host's memory"
          runbook_url: docs/components.md

      - alert: GpuNodeMemoryErrors
        expr: node_edac_correctable_errors_total - min_over_time(node_edac_correctable_errors_total[1d]) >= 50
        labels: { tier: hour, fault: memory }
        annotations:
          summary: "{{ $labels.instance }}: corrected errors in the host's memory are rising"
          runbook_url: docs/components.md

      - alert: GpuNodeMemoryMissing
        expr: node_memory_MemTotal_bytes < 0.975 * max_over_time(node_memory_MemTotal_bytes[1d])
        for: 10m
        labels: { tier: hour, fault: memory }
        annotations:
          summary: "{{ $labels.instance }}: the host has less memory than before"
          runbook_url: docs/components.md

      - alert: GpuNodeMountFails
        expr: |
          node_filesystem_device_error{fstype=~"nfs4?|lustre|gpfs|beegfs|ceph|cifs|wekafs"} == 1
          and on (instance, mountpoint) min_over_time(node_filesystem_device_error[1d]) == 0
        for: 2m
        labels: { tier: hour, fault: filesystem }
        annotations:
          summary: "{{ $labels.instance }}: {{ $labels.mountpoint }} does not answer"
          runbook_url: docs/components.md

      # node_exporter has no count of PCIe errors. With --collector.pcidevice it shows a link that a fatal one has left
      # down, whose width reads as 0 or 63. The classes are NVMe, network, InfiniBand, GPU and NVSwitch.
      - alert: GpuNodePcieLinkDown
        expr: |
          (node_pcidevice_current_link_width == 0 or node_pcidevice_current_link_width == 63)
          and (node_pcidevice_current_link_width offset 30m) >= 1 <= 32
          and on (instance, segment, bus, device, function)
          node_pcidevice_info{class_id=~"0x(0108|0200|0207|0302|0680).."}
        for: 2m
        labels: { tier: page, fault: pcie }
        annotations:
          summary: "{{ $labels.instance }}: the PCIe link of {{ $labels.bus }}:{{ $labels.device }} is down"
          runbook_url: docs/components.md

      # It needs node_exporter 1.11 and Linux 6.13. The inspection tells the NVIDIA driver from other causes.
      - alert: GpuNodeTaskHung
        expr: node_kernel_hung_tasks_total - min_over_time(node_kernel_hung_tasks_total[15m]) > 0
        labels: { tier: hour, fault: host }
        annotations:
          summary: "{{ $labels.instance }}: a task is hung in the kernel"
          runbook_url: docs/components.md

      # The inspection looks for crash dumps. It waits, so that the driver has started.
      - alert: GpuNodeRebooted
        expr: node_boot_time_seconds - min_over_time(node_boot_time_seconds[30m]) > 60
        for: 10m
        labels: { tier: digest, fault: host }
        annotations:
          summary: "{{ $labels.instance }}: it has rebooted"
          runbook_url: docs/components.md

  # These are for people: the route keeps them from the service.
  - name: gpu-runbooks.service
    interval: 30s
    rules:
      - alert: GpuRunbooksDown
        expr: group by (job) (last_over_time(up{job=~".*gpu-runbooks.*"}[1h])) unless on (job) up == 1
        for: 1m
        labels: { tier: page, fault: unknown }
        annotations:
          summary: "No replica of gpu-runbooks answers, so nothing is being repaired"
          runbook_url: docs/service.md#stops-kills-and-replicas

      - alert: GpuRunbooksDatabaseDown
        expr: min by (job) (gpu_runbooks_database_up) == 0
        for: 1m
        labels: { tier: page, fault: unknown }
        annotations:
          summary: "gpu-runbooks cannot store signals: its database is down or lost, or its disk is full"
          runbook_url: docs/service.md#stops-kills-and-replicas

      - alert: GpuRunbooksBreakerOpen
        expr: max by (job, scope) (gpu_runbooks_breaker_open) == 1
        labels: { tier: page, fault: unknown }
        annotations:
          summary: "The breaker of {{ $labels.scope }} is open: too many nodes failed at once"
          runbook_url: docs/safety.md#the-breaker

      - alert: GpuRunbooksApprovalOverdue
        expr: max by (job) (gpu_runbooks_approval_oldest_seconds) > 900
        labels: { tier: hour, fault: unknown }
        annotations:
          summary: "A fenced node has waited over 15 minutes for approval"
          runbook_url: docs/safety.md#approvals

      - alert: GpuRunbooksNotificationsStuck
        expr: max by (job) (gpu_runbooks_notifications_unsent) > 0
        for: 15m
        labels: { tier: hour, fault: unknown }
        annotations:
          summary: "gpu-runbooks cannot deliver its notifications"
          runbook_url: docs/service.md#notifications
