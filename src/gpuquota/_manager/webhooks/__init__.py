"""What every replica answers the API server."""
