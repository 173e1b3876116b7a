"""The one exception for faults that the user can mend."""


class CircuitsError(Exception):
    """Bad input, a damaged file or a missing download. The message names the cause."""
