"""One exception for each kind of failure. Each is also the built-in exception that fits it best."""


class Error(Exception):
    """The base of them all."""


class UsageError(Error, ValueError):
    """The caller asked for something that makes no sense."""


class FileError(Error, OSError):
    """A file is missing, unreadable or damaged."""


class ModelError(Error, ValueError):
    """The model contradicts itself."""


class UnsupportedError(Error, NotImplementedError):
    """The model is valid, but Stoker cannot run it."""


class InputError(Error, ValueError):
    """The inputs do not fit the model."""


class DeviceError(Error, RuntimeError):
    """The machine or one of its libraries failed."""


class InternalError(Error, RuntimeError):
    """A fault in Stoker."""
