"""Each carries out one kind of write to the API server."""
