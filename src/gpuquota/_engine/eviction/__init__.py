"""Whom to evict, and when."""
