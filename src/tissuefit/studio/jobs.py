"""Long work that the page starts, follows and may cancel: saving a model, and mapping slides."""

import threading
from collections.abc import Callable
from typing import Any

from tissuefit.common.progress import Cancelled, observed_by
from tissuefit.studio.live.trainer import explained


class Job:
    """Runs a function on a thread of its own.

    Attributes:
        error: Why it failed, if it did.
    """

    def __init__(self, title: str, work: Callable[[], object]) -> None:
        self.error: str | None = None
        self._title, self._step = title, ""
        self._share: float | None = None
        self._is_cancelled = False
        self._thread = threading.Thread(target=self._run, args=[work], daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def cancel(self) -> None:
        self._is_cancelled = True

    def wait(self) -> None:
        self._thread.join()

    def status(self) -> dict[str, Any]:
        return {
            "title": self._title,
            "running": self.is_running,
            "step": self._step,
            "share": self._share,
            "error": self.error,
        }

    def _run(self, work: Callable[[], object]) -> None:
        try:
            with observed_by(self._observe):
                work()
        except Cancelled:
            pass
        except Exception as error:  # Keep it for the page, as no caller can catch it.
            self.error = explained(error)

    def _observe(self, step: str, done: int, total: int | None) -> None:
        if self._is_cancelled:
            raise Cancelled
        self._step, self._share = step, min(done / total, 1) if total else None
