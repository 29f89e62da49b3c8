"""Commands, and how their output looks."""
