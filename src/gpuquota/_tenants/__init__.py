"""What goes into each namespace's GPUUsage. It does no I/O."""
