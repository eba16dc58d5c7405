"""Naming an argument in a message: as a Python keyword, or as an option of the command line."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

#: The options whose names are not those of their Python arguments.
_OPTIONS = {"folder": "-o", "ratios": "--ratio"}
_NO_VALUE = object()

_is_command_line = False


def is_command_line() -> bool:
    """Whether messages are being written for a user of the command line."""
    return _is_command_line


@contextmanager
def command_line_messages(enabled: bool = True) -> Iterator[None]:
    """Within this block, messages from every thread name the command line's options."""
    global _is_command_line
    before, _is_command_line = _is_command_line, enabled
    try:
        yield
    finally:
        _is_command_line = before


def for_interface(*, python: str, command_line: str) -> str:
    """The wording that suits the interface that the user called."""
    return command_line if _is_command_line else python


def argument(name: str, value: object = _NO_VALUE) -> str:
    """An argument as the user would type it, such as ``mpp=0.5`` or ``--mpp 0.5``."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not _is_command_line:
        return f"`{name}`" if value is _NO_VALUE else f"{name}={value!r}"
    option = _OPTIONS.get(name, "--" + name.replace("_", "-"))
    if value is _NO_VALUE or value is True:
        return option
    if value is False:
        return option.replace("--", "--no-")
    return f"{option} {_as_typed_in_a_shell(value)}"


def _as_typed_in_a_shell(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f'"{new}={old}"' for new, old in value.items())
    if isinstance(value, list):
        return ",".join(map(str, value))
    if isinstance(value, float):
        return f"{value:g}"
    return str(value) if re.fullmatch(r"[\w.,:=/@+-]+", str(value)) else f'"{value}"'
