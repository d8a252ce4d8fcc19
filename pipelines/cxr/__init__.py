"""The radiograph pipeline."""
