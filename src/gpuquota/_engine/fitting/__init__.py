"""Whether requests fit some room, and why not."""
