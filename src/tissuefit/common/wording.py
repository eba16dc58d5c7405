"""Lists and counts for messages."""

from collections.abc import Sequence


def short_list(names: Sequence[str]) -> str:
    """The first five names, and a count of the rest, for a message."""
    return ", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)


def joined_with_and(names: Sequence[str]) -> str:
    """The names as a phrase, such as "Tumor, Stroma and Fat"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def counted(number: int, noun: str) -> str:
    """A number with its noun, such as "1 slide" or "1,200 patches"."""
    plural = noun + ("es" if noun.endswith(("ch", "ss")) else "s")
    return f"{number:,} {noun if number == 1 else plural}"
