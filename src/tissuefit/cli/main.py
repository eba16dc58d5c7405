"""The entry point: one line for each warning or refusal, and no traceback."""

import io
import logging
import os
import sys
import warnings

from tissuefit.cli.commands import app
from tissuefit.common.arguments import command_line_messages
from tissuefit.common.errors import TissuefitError


def main(arguments: list[str] | None = None) -> None:
    # The hub client's advice about accounts and retries is noise beside our own message.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Show the progress messages of a long run, such as each epoch's loss.
    log = logging.getLogger("tissuefit")
    log.setLevel(logging.INFO)
    log.handlers = [logging.StreamHandler()]
    with warnings.catch_warnings(), command_line_messages():
        warnings.showwarning = lambda message, *_, **__: _say("Warning", message)
        try:
            app(arguments, prog_name="tissuefit")
        except TissuefitError as error:
            for message in getattr(error, "failures", [error]):
                _say("Error", message)
            sys.exit(1)
        except MemoryError:
            _say("Error", "Out of memory. Use fewer images or levels, or a larger machine.")
            sys.exit(1)


def _say(kind: str, message: object) -> None:
    print(f"{kind}: {' '.join(str(message).splitlines())}", file=sys.stderr)
