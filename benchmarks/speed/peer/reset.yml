---
# What a site would write by hand: the changes that gpu_reset makes, one command a step, and three checks.
- name: Reset a GPU
  hosts: "{{ node | default([]) }}"
  gather_facts: false
  become: true
  tasks:
    - name: Drain the node
      ansible.builtin.command: scontrol update NodeName={{ node }} State=DRAIN Reason=xid
      delegate_to: localhost
      become: false
      environment: "{{ runbook_scheduler_environment }}"
      changed_when: true

    - name: Wait for its jobs
      ansible.builtin.command: squeue --all --noheader --states=all --nodelist={{ node }}
      delegate_to: localhost
      become: false
      environment: "{{ runbook_scheduler_environment }}"
      register: jobs
      until: jobs.stdout == ""
      retries: 600
      delay: 1
      changed_when: false

    - name: Stop the exporter
      ansible.builtin.command: systemctl stop dcgm-exporter.service # noqa: command-instead-of-module
      changed_when: true

    - name: Stop DCGM
      ansible.builtin.command: systemctl stop nvidia-dcgm.service # noqa: command-instead-of-module
      changed_when: true

    - name: Turn persistence mode off
      ansible.builtin.command: nvidia-smi -i {{ gpu }} -pm 0
      changed_when: true

    - name: Unload nvidia_drm
      ansible.builtin.command: rmmod nvidia_drm
      changed_when: true

    - name: Reset the GPU
      ansible.builtin.command: nvidia-smi --gpu-reset -i {{ gpu }}
      changed_when: true

    - name: Load nvidia_drm
      ansible.builtin.command: modprobe nvidia_drm modeset=1
      changed_when: true

    - name: Turn persistence mode on
      ansible.builtin.command: nvidia-smi -i {{ gpu }} -pm 1
      changed_when: true

    - name: Start DCGM
      ansible.builtin.command: systemctl start nvidia-dcgm.service # noqa: command-instead-of-module
      changed_when: true

    - name: Start the exporter
      ansible.builtin.command: systemctl start dcgm-exporter.service # noqa: command-instead-of-module
      changed_when: true

    - name: Count the GPUs
      ansible.builtin.command: nvidia-smi -q -x
      register: report
      failed_when: report.stdout.count("<gpu ") != 8
      changed_when: false

    - name: Run DCGM's short diagnostic
      ansible.builtin.command: dcgmi diag -r 1 -j
      changed_when: false

    - name: Look for a lost GPU in the kernel log
      ansible.builtin.command: journalctl --dmesg --boot
      register: log
      failed_when: "'fallen off the bus' in log.stdout"
      changed_when: false

    - name: Resume the node
      ansible.builtin.command: scontrol update NodeName={{ node }} State=RESUME
      delegate_to: localhost
      become: false
      environment: "{{ runbook_scheduler_environment }}"
      changed_when: true
