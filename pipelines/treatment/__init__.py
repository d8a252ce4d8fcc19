"""A patient's severity over time, beside their medication. It loads no torch."""
