"""Finds out from Prometheus which pods leave their GPUs unused. `docs/idle.md` has the rules."""
