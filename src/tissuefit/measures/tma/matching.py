"""Laying a layout over the grid that was found, in the one way that fits beyond doubt."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Bools, Ints
from tissuefit.common.wording import counted, short_list
from tissuefit.measures.tma.layout import Layout
from tissuefit.measures.tma.names import place_name

UPRIGHT = "top-left"
#: By the corner of the scan at which the layout's first core lies: whether the layout's rows run
#: vertically, and whether it is then flipped from top to bottom and from left to right.
ORIENTATIONS = {
    UPRIGHT: (False, False, False),
    "top-right": (False, False, True),
    "bottom-left": (False, True, False),
    "bottom-right": (False, True, True),
    "top-left-down": (True, False, False),
    "top-right-down": (True, False, True),
    "bottom-left-up": (True, True, False),
    "bottom-right-up": (True, True, True),
}


#: A row or column of the layout with this many cores seldom loses them all.
_LEAST_LINE = 3


class Placement(NamedTuple):
    """One way to lay a layout over a grid.

    Attributes:
        grid: The index of the grid, among those that were found.
        places: For each core of the layout, its row and column in the grid. It may be outside.
        strays: The places that hold a core where the layout has none.
        matched: The layout's cores that lie on tissue, in the grid's order.
    """

    grid: int
    orientation: str
    places: Ints
    strays: list[str]
    matched: tuple[int, ...]


def check_orientation(orientation: str) -> None:
    if orientation not in ORIENTATIONS:
        raise TissuefitError(
            f"{argument('orientation', orientation)}: give the corner of the scan at which the "
            f"layout's first core lies. Choose from {', '.join(ORIENTATIONS)}."
        )


def match_layout(
    layout: Layout, grids: Sequence[Bools], orientation: str | None, slide: str
) -> Placement:
    """The only placement that leaves no core outside the layout. ``grids`` say where cores are.

    Any core may be lost, so only a core in a blank place can rule a placement out. One that is
    not upright must be stated, as a core that the layout forgot could make it seem to fit.
    """
    placements = list(_placements(np.array(list(layout.cores)), grids))
    fitting = [placement for placement in placements if not placement.strays]
    corners = list(dict.fromkeys(placement.orientation for placement in fitting))
    stated = [p for p in fitting if p.orientation == (orientation or UPRIGHT)]
    rivals = stated if orientation else fitting
    if stated and len({placement.matched for placement in rivals}) == 1:
        return stated[0]

    found, planned = grids[0].shape, np.ptp(list(layout.cores), axis=0) + 1
    sizes = (
        f"The layout has {_size(*planned)}, and the scan has {_size(*found)}, with "
        f"{counted(int(grids[0].sum()), 'core')}."
    )
    if len({placement.matched for placement in stated}) > 1:
        raise TissuefitError(
            f"{layout.name}: could lie on {slide} in more than one place. {sizes} If an outer row "
            "or column was lost, remove it from the layout. If the array has a gap, leave a blank "
            "row or column for it."
        )
    if corners and not orientation:
        raise TissuefitError(
            f"{layout.name}: its orientation on {slide} is in doubt. It fits with its first core "
            f"at {' or '.join(corners)}. Compare the slide's overlay.png with the block, and pass "
            f"the right one, as in {argument('orientation', corners[0])}."
        )
    best = min(
        (p for p in placements if p.orientation == (orientation or UPRIGHT)),
        key=lambda placement: len(placement.strays),
    )
    hint = f" It would fit with its first core at {' or '.join(corners)}." if corners else ""
    raise TissuefitError(
        f"{layout.name}: does not fit {slide}. {sizes} With the layout's first core at "
        f"{best.orientation}, the scan has cores that it lacks, at {short_list(best.strays)}."
        f"{hint} Check that it is this slide's layout, that it has a blank row or column for "
        "each gap, and that it lists any other core as a control. "
        f"{argument('tma', True)} with no layout draws the grid."
    )


def check_lost_lines(layout: Layout, placement: Placement, grid: Bools, slide: str) -> None:
    """Refuse an outer line that debris could have made, and warn of an inner one that is lost.

    Either could hide that the layout lies a whole row or column from its true position.
    """
    for axis, kind in enumerate(("row", "column")):
        found = grid.sum(1 - axis)
        along = placement.places[:, axis]
        listed = np.bincount(along[(along >= 0) & (along < len(found))], minlength=len(found))
        for line in (0, -1):
            if found[line] <= 1 and listed[line] >= _LEAST_LINE:
                raise TissuefitError(
                    f"{layout.name}: lists {listed[line]} cores in an outer {kind} in which "
                    f"{slide} has only one piece of tissue. If that is debris, every core could "
                    f"be a {kind} out. Look at overlay.png. If it is a core, leave the lost cores "
                    f"of that {kind} blank in the layout. Otherwise outline the cores in QuPath."
                )
        if ((found == 0) & (listed >= _LEAST_LINE)).any():
            warnings.warn(
                f"{slide}: a whole {kind} of the layout has no tissue, and is taken to be lost. If "
                f"the array has a gap there, the cores beyond it have the wrong patients: add a "
                f"blank {kind} to the layout.",
                stacklevel=2,
            )


def _placements(cores: Ints, grids: Sequence[Bools]) -> Iterator[Placement]:
    """Every orientation, at every position in which the layout covers the grid or lies in it."""
    # A blank line of a spreadsheet may stand for a gap in the array, or only be a blank line.
    readings = [
        {tuple(along - along.min()), tuple(np.unique(along, return_inverse=True)[1])}
        for along in cores.T
    ]
    for (index, grid), (name, (is_transposed, *flips)), reading in product(
        enumerate(grids), ORIENTATIONS.items(), product(*map(sorted, readings))
    ):
        turned = np.array(reading[::-1] if is_transposed else reading).T
        turned = np.where(flips, turned.max(0) - turned, turned)
        slack = np.subtract(grid.shape, turned.max(0) + 1)
        for shift in product(*(range(min(room, 0), max(room, 0) + 1) for room in slack)):
            places = turned + shift
            is_inside = ((places >= 0) & (places < grid.shape)).all(1)
            owners = np.full(grid.shape, -1)
            owners[*places[is_inside].T] = np.flatnonzero(is_inside)
            strays = [place_name(*at) for at in np.argwhere(grid & (owners < 0)).tolist()]
            yield Placement(index, name, places, strays, tuple(owners[grid].tolist()))


def _size(rows: int, columns: int) -> str:
    return f"{counted(int(rows), 'row')} by {counted(int(columns), 'column')}"
