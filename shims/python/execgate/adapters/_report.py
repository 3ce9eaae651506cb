"""A result as a model is shown it."""

from .._results import Result

MAX_CHARACTERS = 30_000


def clip(text: str, limit: int = MAX_CHARACTERS) -> str:
    """The start and the end, within `limit` characters."""
    if len(text) <= limit:
        return text
    gap = "\n[the middle is left out]\n"
    half = (limit - len(gap)) // 2
    return text[:half] + gap + text[-half:] if half > 0 else text[:limit]


def explained(output: str, result: Result) -> str:
    """`output`, and then what execgate has to add."""
    explanation = result.explanation
    return output + ("\n" if explanation and output[-1:] not in ("", "\n") else "") + explanation


def exit_code(result: Result) -> int:
    """What `execgate run` exits with, so that a request which never ran does not look like a success."""
    if result.status == "timed_out":
        return 124
    if result.status in ("failed", "unknown"):
        return 125
    return 126 if result.exit_code is None else result.exit_code
