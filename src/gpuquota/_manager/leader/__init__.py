"""What only the replica that holds the Lease runs."""
