"""The exception for invalid input, and a helper that summarizes other exceptions."""


class ShortlistError(ValueError):
    """Invalid input. The message is one line that states the cause and the fix."""


def summarize_error(error: BaseException) -> str:
    """Return the operating system's description of `error`, or the first line of its message."""
    return getattr(error, "strerror", None) or str(error).strip().partition("\n")[0][:200]
