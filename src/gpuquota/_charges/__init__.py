"""What a pod could cost, and what it does cost."""
