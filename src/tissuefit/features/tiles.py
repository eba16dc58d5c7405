"""The sizes that fitting and mapping with a dense head agree on, in the dense head's pixels."""

import cv2
import numpy as np

from tissuefit.common.types import Pixels

#: The encoder takes a tile, and gives a token for each square of ``TOKEN`` pixels in it.
TILE, TOKEN = 112, 16
TOKENS_PER_TILE = TILE // TOKEN
#: The numbers of the decoder's outputs, and of its input pixels, along a token's side.
OUTPUTS_PER_TOKEN, PIXELS_PER_TOKEN = 4, 8
DILATIONS = 1, 2, 4
#: The side, in tokens, of the square in which a class counts as common or rare.
PRIOR_WINDOW = 11
#: No output depends on a token that is further away than this. Each interpolation adds one.
REACH_WITHOUT_PRIOR = sum(DILATIONS) + 1
REACH = REACH_WITHOUT_PRIOR + PRIOR_WINDOW // 2 + 1
#: A map is decoded in square blocks of this many tiles, each with the tokens within reach of it.
BLOCK_TILES = 10


def shrink(pixels: Pixels) -> Pixels:
    """An image at the resolution at which the decoder takes it."""
    scale = PIXELS_PER_TOKEN / TOKEN
    return np.asarray(cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
