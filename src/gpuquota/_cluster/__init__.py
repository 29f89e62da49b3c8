"""Feeding the engine from a live cluster."""
