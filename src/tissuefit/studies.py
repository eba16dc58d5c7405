"""The verbs that study methods: comparing them on your data, and reproducing the papers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from tissuefit.common.errors import SplitError, TissuefitError
from tissuefit.common.inputs import existing
from tissuefit.common.types import PathLike
from tissuefit.data import downloading
from tissuefit.data.labelled import Selection, SelectionOptions, magnifications, read_labelled
from tissuefit.data.sources import Data
from tissuefit.evaluation.compare import Design, hold_contest, plans_for
from tissuefit.evaluation.comparison import Comparison
from tissuefit.model.plan import Plan
from tissuefit.papers import reproduction
from tissuefit.papers.study import Study
from tissuefit.runtime.devices import check_device
from tissuefit.slides.scale import check_stated
from tissuefit.training.settings import Training

if TYPE_CHECKING:
    from torch import nn


def compare(
    data: Data,
    *,
    methods: str | Sequence[str] = (),
    encoders: PathLike | Sequence[PathLike | nn.Module] = (),
    classifiers: str | Sequence[str] = (),
    test: Data | None = None,
    folds: int = 5,
    fold_column: str | None = None,
    hold_out: str | None = None,
    by: str | Sequence[str] = (),
    levels: Sequence[int] | None = None,
    patch_size: int | None = None,
    target_mpp: float | None = None,
    balance: bool = False,
    augment: bool = False,
    training: Training | None = None,
    seed: int = 0,
    int8: bool = True,
    device: str = "auto",
    **selection: Unpack[SelectionOptions],
) -> Comparison:
    """Score methods on the same folds, which are by group if groups are known.

    Each method is run with each encoder and classifier. Other arguments are as for ``fit``.
    Given annotated slides, methods are ranked by the mean IoU of their maps.

    Args:
        methods: By default auto, pdbl, handcrafted and transfer.
        encoders: Without ``methods``, each is scored under one protocol at full precision.
        test: A published test set. All of ``data`` then trains.
        fold_column: A column that gives each image's fold, or says train or test.
        hold_out: A column, such as the scanner, each of whose values is tested in turn.
        by: Columns by which accuracy is also reported.
    """
    base = Plan(
        levels=levels, balance=balance, augment=augment, seed=seed, int8=int8, device=device
    )
    plans = plans_for(base, _listed(methods), _listed(encoders), _listed(classifiers), training)
    design, chosen = (
        Design(folds, hold_out, fold_column, _listed(by), seed),
        Selection.of(seed=seed, **selection),
    )
    labelled = read_labelled(data, chosen, None, patch_size, target_mpp)
    sides = ["train"] * len(labelled.examples)
    if test is not None:
        tested = read_labelled(test, replace(chosen, has_every_name=False), labelled.geometry)
        labelled = labelled._replace(
            examples=labelled.examples + tested.examples, slides=[*labelled.slides, *tested.slides]
        )
        sides += ["test"] * len(tested.examples)

    found = magnifications(labelled.examples) if chosen.magnification is None else []
    if len(found) < 2:
        return Comparison(
            [hold_contest(labelled, plans, design, None if test is None else sides, None)],
            design.by,
            [],
        )
    contests, blank = [], sum(not magnifications([example]) for example in labelled.examples)
    skipped = [f"{blank:,} images have no magnification, and were left out."] * bool(blank)
    for magnification in found:
        rows = [
            n for n, e in enumerate(labelled.examples) if magnifications([e]) == [magnification]
        ]
        try:
            its_sides = None if test is None else [sides[row] for row in rows]
            contests.append(
                hold_contest(labelled.subset(rows), plans, design, its_sides, magnification)
            )
        except SplitError as error:
            skipped.append(f"{magnification}x was left out. {error}")
    if not contests:
        raise TissuefitError(
            f"{labelled.where}: {skipped[-1]} To pool them, pass --magnification all."
        )
    return Comparison(contests, design.by, skipped)


def reproduce(
    paper: str,
    tables: str | Sequence[str] = (),
    *,
    data: PathLike,
    encoders: Iterable[str] | Mapping[str, PathLike] | None = None,
    epochs: int | None = None,
    folds: int | None = None,
    balance: bool = True,
    source: PathLike | None = None,
    target: PathLike | None = None,
    slide: PathLike | None = None,
    mpp: float | None = None,
    device: str = "auto",
) -> reproduction.Reproduction:
    """Run the tables of ``"pdbl"`` or ``"breakhis"``. A cell that cannot be run says why.

    Args:
        data: A data set's folder, or a folder of them.
        encoders: Only these of the paper's networks. A dict puts other weights in their place.
        epochs: Cells that train a network run only with this. The PDBL paper's is 50.
        folds: Run only this many of a cell's folds or draws.
        balance: Whether BreakHis's training images are undersampled, as in its main tables.
        source: Labelled data for Tables VI and VII and the figure, in place of Kather's.
        target: The second lab's labelled data, for Table VI.
        slide: The slide for the figure.
        mpp: The microns per pixel of ``source`` and ``target``.
    """
    check_device(device)
    check_stated(mpp)
    for name, count in {"epochs": epochs, "folds": folds}.items():
        if count is not None and count < 1:
            raise TissuefitError(f"--{name} {count}: give a number from 1.")
    cells = reproduction.cells_of(paper.lower(), _listed(tables))
    if encoders is not None and not isinstance(encoders, Mapping):
        encoders = {name: name for name in _listed(encoders)}
    weights = encoders and {name: str(its) for name, its in encoders.items()}
    first, second, scan = (
        None if path is None else existing(path) for path in (source, target, slide)
    )
    study = Study(
        existing(data), weights or None, epochs, folds, balance, first, second, scan, mpp, device
    )
    return reproduction.reproduce(paper.lower(), cells, study)


def download(name: str, folder: PathLike) -> list[Path]:
    """Fetch a public data set from its publisher into a folder. Returns the folders it made."""
    return downloading.download(name, Path(folder))


def _listed(values: Any) -> list[Any]:
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
