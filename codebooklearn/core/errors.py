"""Errors that the caller can fix. Each message is one line that names the cause and the remedy."""


class InputError(ValueError):
    """An argument, a setting or a file cannot be used as it is."""


class UnreadableImageError(InputError):
    """A photo cannot be decoded."""


class ModelFileError(InputError):
    """A saved model is missing, damaged, foreign or from a newer version."""
