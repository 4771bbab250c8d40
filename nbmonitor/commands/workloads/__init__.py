"""Real training jobs for `demo` and `doctor`. They are ordinary PyTorch, as a user would write it."""
