"""The one exception that bad input raises."""


class ThconvError(Exception):
    """A fault in what the user gave us. Its text is one line: where, what was found, what was wanted."""
