"""Errors that the admin can mend. Their text says how."""


class SettingsError(Exception):
    """Wrong usage or settings."""


class StartError(Exception):
    """The machine is not as the node needs it."""


class CommandError(Exception):
    """A command cannot be carried out on the studies as they are."""
