"""What is spent, and what that stops."""
