"""The site's Ansible inventory: node names, groups and racks."""
