"""The released models: weights, manifest and cards."""
