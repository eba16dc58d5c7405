"""How much coarser a level of a pyramid is than the full resolution."""

import math

from tissuefit.common.types import Size

_POWERS_OF_TWO = [2**exponent for exponent in range(1, 21)]
#: In pixels: how far rounding may leave a level's side from the exact one.
_ROUNDING = 2


def downsample_of(size: Size, whole: Size, tile: Size, recorded: float | None) -> float | None:
    """A level's downsample, or None if no downsample fits its size, or if several do.

    Some scanners pad each level to whole tiles, and then its size does not give its downsample.

    Args:
        whole: The size at full resolution.
        recorded: The level's recorded pixel spacing over that of the full resolution.
    """

    def fits(factor: float, padding: Size) -> bool:
        excess = (own - side / factor for own, side in zip(size, whole, strict=True))
        return all(
            -_ROUNDING < x < _ROUNDING + most for x, most in zip(excess, padding, strict=True)
        )

    by_size = max(whole) / max(size)
    if not all(side % step == 0 for side, step in zip(size, tile, strict=True)):
        return by_size if by_size > 1 and fits(by_size, (0, 0)) else None
    if recorded and recorded > 1 and fits(recorded, tile):
        return (
            round(recorded) if math.isclose(recorded, round(recorded), rel_tol=1e-3) else recorded
        )
    factors = [factor for factor in _POWERS_OF_TWO if fits(factor, tile)]
    exact = [factor for factor in factors if fits(factor, (0, 0))]
    return (exact or factors)[0] if len(exact or factors) == 1 else None
