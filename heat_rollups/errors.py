"""Failures that the user can mend."""


class UserError(Exception):
    """Its message names the cause and the mend, and is shown without a traceback."""
