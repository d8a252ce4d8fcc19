"""Datasets, the training loop, one recipe per model, and evaluation."""
