"""The one exception that users see."""


class UserError(Exception):
    """Something the user can put right. The message names the cause, and is shown without a traceback."""
