"""What is polled: the host, its limits and its GPUs."""
