"""From a recording to verdicts and findings. No clock, no I/O, no torch."""
