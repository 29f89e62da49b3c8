"""What is free on each node, and where a pod would fit. The scheduler always has the last word."""
