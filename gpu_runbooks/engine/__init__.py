"""The reconcile loop: decides each incident's next step, applies the fleet guards and runs the playbook."""
