"""A real local control plane with simulated GPU nodes, for the demo and the tests."""
