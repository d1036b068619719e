---
# Under AWX: the node's copy of its cases, and the runner's.
rma_records: "{{ [rma_on_node.records | default(''), rma_runner_records | default('')] }}"
