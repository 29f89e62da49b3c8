"""The objects, quotas and limits that the other parts work on."""
