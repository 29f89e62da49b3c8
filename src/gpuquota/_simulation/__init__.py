"""The engine on a virtual clock, in a cluster that exists only in memory."""
