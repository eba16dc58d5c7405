import io
import itertools
import sys

from tissuefit.common.progress import progress
from tissuefit.common.threads import prefetch


def test_prefetch_keeps_order_and_reads_only_a_little_ahead():
    items = itertools.count()
    assert list(itertools.islice(prefetch(lambda n: n * n, items), 5)) == [0, 1, 4, 9, 16]
    assert next(items) < 50


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_gets_a_bar_with_the_time_left(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress("Mapping [a].svs", 4) as advance:
        advance(3)
    assert all(text in terminal.getvalue() for text in ("Mapping [a].svs", "3/4", "left"))


def test_a_log_gets_no_bar(capsys):
    with progress("Mapping", 4) as advance:
        advance(3)
    assert capsys.readouterr().err == ""
