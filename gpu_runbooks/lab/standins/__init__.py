"""Stand-ins for a node's programs and libraries. They run on the lab node, so they use only the standard library."""
