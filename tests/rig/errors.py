class RigError(Exception):
    """A failure whose message says all there is to say, so that it needs no traceback."""
