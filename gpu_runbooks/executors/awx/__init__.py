"""The executor that launches each playbook as an AWX job."""
