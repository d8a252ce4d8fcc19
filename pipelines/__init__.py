"""Image analysis. Knows nothing of the daemon."""
