---
# The fence is a file and a notice to logged-in users. Nothing stops them from starting more work.
runbook_scheduler: none

# Wait up to an hour in all for their processes to end. None is ever killed.
runbook_drain_deadline: 3600

# One round trip a step, and no files on the node; see docs/speed.md. Remove it if sudo has requiretty.
ansible_pipelining: true
