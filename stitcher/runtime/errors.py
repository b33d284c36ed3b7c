"""The one exception that users see."""


class StitchError(Exception):
    """The job cannot go on. The message names the file, the cause and the remedy."""
