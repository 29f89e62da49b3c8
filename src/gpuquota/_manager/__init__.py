"""The service: webhooks, writers and metrics around the engine."""
