"""The CT pipeline."""
