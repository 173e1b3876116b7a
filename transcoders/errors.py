"""The exception that this package raises for bad input."""


class TranscoderError(ValueError):
    """A damaged file, or a transcoder that does not fit where it is put."""
