class UserError(Exception):
    """A problem that the user can fix. Its text is the whole report: one line, no traceback."""
