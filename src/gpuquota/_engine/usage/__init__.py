"""What pods and claims hold."""
