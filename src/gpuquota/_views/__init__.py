"""Read-only pictures of an engine, for the commands and the page."""
