"""Typed shapes: our kinds and config, the Kubernetes fields we read, Quantity."""
