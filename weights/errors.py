"""What can be wrong with a model."""


class ModelError(Exception):
    """A model is missing, damaged or unproven."""
