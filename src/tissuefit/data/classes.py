"""Class names: merging and ignoring them, and noticing two spellings of one."""

import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Mapping
from difflib import SequenceMatcher
from itertools import combinations

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError

#: A mask has 8 bits, and needs one value for glass and one for what is unfamiliar.
MAX_CLASSES = 254
#: What a map calls tissue that is unlike any class.
UNFAMILIAR = "Unfamiliar"
_ALIKE = 0.82

Merges = Mapping[str, str | Iterable[str]]


class ClassRenaming:
    """Maps each label in the data to its final class name, or to None if it is ignored.

    Args:
        spellings: The classes of a model. A label takes its spelling from them, because a stored
            model may have a special space in a name.
    """

    def __init__(
        self,
        merge: Merges | None,
        ignore: str | Iterable[str] | None,
        spellings: Collection[str] = (),
    ) -> None:
        self._spellings = {with_ordinary_spaces(name): name for name in spellings}
        self._spellings |= {name: name for name in spellings}
        renamings: list[tuple[str, str | None]] = [(old, None) for old in _listed(ignore or ())]
        renamings += [
            (old, plain_name(new, argument("merge")))
            for new, old_names in (merge or {}).items()
            for old in _listed(old_names)
        ]
        self._names: dict[str, str | None] = {}
        for old, new in renamings:
            if self._names.setdefault(old, new) != new:
                raise TissuefitError(
                    f"{argument('merge')} and {argument('ignore')} name {old!r} twice. Name it "
                    "once."
                )
        self.ignored = {name for name, new in self._names.items() if new is None}
        self._seen: dict[str, str | None] = {}

    def __call__(self, label: str, where: object) -> str | None:
        if label not in self._seen:
            plain = plain_name(label, where)
            name = self._names.get(plain, plain)
            if name == UNFAMILIAR:
                warnings.warn(
                    f"{where}: left out {name!r}, which is a map's word for tissue of no class. "
                    "If it is a class of yours, rename it with "
                    f"{argument('merge', {'Other': name})}.",
                    stacklevel=2,
                )
            self._seen[label] = None if name in {*self.ignored, UNFAMILIAR} else self._spelt(name)
        return self._seen[label]

    def peek(self, label: str) -> str | None:
        """A label's final name, without noting that the data has it."""
        return self._spelt(self._names.get(plain := plain_name(label, label), plain))

    def of_model(self, classes: Iterable[str]) -> list[str]:
        """The final name of each of a model's classes. The target of a merge keeps its name."""
        targets = set(self._names.values())
        plain_names = {name: with_ordinary_spaces(name) for name in classes}
        return [
            name if plain in targets else self._spelt(self._names.get(plain)) or name
            for name, plain in plain_names.items()
        ]

    def check_all_found(self, where: str, others: Iterable[str] = ()) -> None:
        """Refuse a merged or ignored name that is not in the data, as it is probably mistyped."""
        found = {plain_name(label, where) for label in self._seen}
        if (
            absent := self._names.keys()
            - found
            - {*self._names.values(), *map(with_ordinary_spaces, others)}
        ):
            raise TissuefitError(
                f"{where}: has no class {min(absent)!r} to merge or ignore. Its classes are "
                f"{', '.join(map(repr, sorted(found)[:30]))}."
            )

    def _spelt(self, name: str | None) -> str | None:
        return name and self._spellings.get(name, name)


def check_count(names: Collection[str], where: str) -> None:
    if len(names) > MAX_CLASSES:
        raise TissuefitError(
            f"{where}: has {len(names)} classes, and the limit is {MAX_CLASSES}. "
            "Check that the labels name kinds of tissue, and not images or patients."
        )


def check_distinct(names: Collection[str], where: str) -> None:
    """Refuse class names that differ only in letter case, and warn of those that are close."""
    check_count(names, where)
    alike = []
    for first, second in combinations(sorted(names), 2):
        if first.casefold() == second.casefold():
            raise TissuefitError(
                f"{where}: the classes {first!r} and {second!r} differ only in letter case. Join "
                f"them with {argument('merge', {first: second})}, or give them distinct names."
            )
        if _are_alike(first, second):
            alike.append((first, second))
    if alike:
        pairs = "; ".join(f"{first!r} and {second!r}" for first, second in alike[:5])
        warnings.warn(
            f"These classes have nearly the same name, and were kept apart: {pairs}. If two are "
            f"one, pass {argument('merge', dict(alike[:1]))}.",
            stacklevel=2,
        )


def _are_alike(first: str, second: str) -> bool:
    """Whether two names look like spellings of one. CD8+ and CD8-, or Grade 3 and 4, do not."""
    qualifiers = [
        re.findall(r"\d+|[+-]$|(?<![^\W_])(?:[a-z]|[ivx]+)$", n.casefold()) for n in (first, second)
    ]
    letters = [re.sub(r"[\W_]", "", name.casefold()) for name in (first, second)]
    return (
        qualifiers[0] == qualifiers[1]
        and SequenceMatcher(None, letters[0], letters[1]).ratio() >= _ALIKE
    )


def _listed(names: str | Iterable[str]) -> list[str]:
    return [
        plain_name(n, f"{argument('merge')} or {argument('ignore')}")
        for n in ([names] if isinstance(names, str) else names)
    ]


def with_ordinary_spaces(name: str) -> str:
    """Replace non-breaking and other special spaces, which look the same as an ordinary one."""
    return "".join(" " if unicodedata.category(letter) == "Zs" else letter for letter in name)


def plain_name(label: str, where: object) -> str:
    """A class name in one Unicode form, with ordinary spaces inside it and none around it."""
    label = with_ordinary_spaces(unicodedata.normalize("NFC", label.strip()))
    if not label or any(unicodedata.category(letter) in {"Cc", "Cs"} for letter in label):
        raise TissuefitError(
            f"{where}: the class name {label!r} is blank, or not plain text. Rename it."
        )
    return label
