"""The class by which other packages recognise results."""


class ResultsWrapper:
    """A base of all results."""
