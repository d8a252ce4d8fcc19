"""The chestnode command."""
