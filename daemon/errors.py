"""Errors that the admin can mend. Their text says how."""


class SettingsError(Exception):
    """Wrong usage or settings."""


class StartError(Exception):
    """The machine is not as the node needs it."""
