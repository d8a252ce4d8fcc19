"""A whole round trip on one machine, with sample studies."""
