"""One exception for each kind of error. Each is also the built-in exception that is nearest in meaning."""


class Error(Exception):
    """The base of all of Tensorkiln's errors. Raised as itself, it reports a bug in Tensorkiln."""


class BadModelError(Error, ValueError):
    """The model's files are damaged or break TensorFlow's rules."""


class InvalidArgumentError(Error, ValueError):
    """An argument, or a value computed from it, is not acceptable."""


class UnsupportedError(Error, NotImplementedError):
    """The model or the request is valid, but Tensorkiln cannot run it."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class ResourceExhaustedError(Error, MemoryError):
    """Memory, or another limit, ran out."""


class DeadlineExceededError(Error, TimeoutError):
    """A wait or a call took longer than allowed."""


class UnknownSignatureError(InvalidArgumentError, KeyError):
    """Raised by `model.signatures[name]`, and so a KeyError too."""

    __str__ = Exception.__str__  # KeyError's would put the message in quotes.


class UnknownAttributeError(InvalidArgumentError, AttributeError):
    """Raised for an attribute that was not saved with a model."""


class NotCallableError(InvalidArgumentError, TypeError):
    """Raised by calling a model that was saved with no `__call__`."""
