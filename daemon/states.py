"""Where a study stands."""

from enum import StrEnum


class State(StrEnum):
    RECEIVING = "receiving"
    """Waiting for its quiet time to pass, and then for a worker."""
    ANALYSING = "analysing"
    SENDING = "sending"
    DELIVERED = "delivered"
    SKIPPED = "skipped"
    FAILED = "failed"
    PURGED = "purged"
    """Only its number is left, and no list shows it."""


LISTED_STATES = tuple(state for state in State if state is not State.PURGED)
