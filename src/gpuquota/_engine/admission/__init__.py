"""What a pod, a gang or a resize asks of the queue."""
