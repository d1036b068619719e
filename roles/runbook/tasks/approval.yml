---
- name: Wait for approval
  gpu.runbooks.stop:
    reason: approval_needed
    msg: >-
      {{ runbook_name }} needs approval{{ ", since the node's local disks are lost" if runbook_name == 'replace_node' else '' }}.
      {{ runbook_how_to_approve | default('Run again with --yes to give it.') }}
  when:
    - runbook_run.acts
    - not (runbook_approved | bool and (runbook_approved_when_down | bool or not runbook_run.node_is_down))
