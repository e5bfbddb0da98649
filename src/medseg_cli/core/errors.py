"""Errors that the command line prints as one line."""


class InputError(Exception):
    """An input is invalid. The message names the file, the value and the remedy."""


class EncoderError(InputError):
    """The encoder's weights are unavailable. It stops the whole run, because no case is at fault."""


class UsageError(Exception):
    """The arguments or settings are invalid, independently of the content of the inputs."""


class GateError(Exception):
    """A score is below its threshold or baseline."""


def format_error(error: BaseException) -> str:
    """Format `error` as one line. An unexpected exception is prefixed with its type."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        message = f"{error.filename}: {error.strerror}"
    elif isinstance(error, MemoryError):
        message = "out of memory; try fewer --jobs"
    elif isinstance(error, InputError | UsageError | GateError | OSError):
        message = str(error)
    else:
        message = f"{type(error).__name__}: {error}"
    return " ".join(message.splitlines())
