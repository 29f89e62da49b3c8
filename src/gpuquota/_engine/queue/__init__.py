"""Who waits, in what order, and who is held back."""
