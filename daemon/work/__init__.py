"""From a complete study to delivered results."""
