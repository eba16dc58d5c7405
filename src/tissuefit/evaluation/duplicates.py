"""Finding images that are copies of one another, even turned, flipped or recompressed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tissuefit.common.types import Floats, Ints, Pixels
from tissuefit.features.handcrafted import HandcraftedExtractor

_SIDE = 16
_ALIKE = 0.97
#: In grey levels. A thumbnail with less detail than this is glass, and matches only exact copies.
_PLAIN = 0.5
_SAME_COLOUR = 20
_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class ThumbnailExtractor(HandcraftedExtractor):
    """An image's fine detail at a small size, and its mean colour. They are cached as features."""

    identity: ClassVar[str] = "thumbnails-2"
    width: ClassVar[int] = _SIDE**2 + 3

    def features(self, patches: Iterable[Pixels]) -> Iterator[Floats]:
        for patch in patches:
            grey = cv2.cvtColor(np.ascontiguousarray(patch), cv2.COLOR_RGB2GRAY).astype(np.float32)
            small = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
            detail = (small - cv2.blur(small, (3, 3))).ravel()
            yield np.append(detail, cv2.mean(np.ascontiguousarray(patch))[:3]).astype(np.float32)


def find_duplicates(thumbnails: Floats) -> Ints:
    """A code for each image, which it shares with its copies."""
    detail, colours = np.hsplit(thumbnails, [_SIDE**2])
    lengths = np.linalg.norm(detail, axis=1, keepdims=True)
    vectors = np.where(lengths > _PLAIN * _SIDE, detail / lengths.clip(1e-9), 0).astype(np.float32)
    _, first, same = np.unique(thumbnails, axis=0, return_index=True, return_inverse=True)
    textured = np.flatnonzero(lengths > 0)
    pairs = [np.array([textured, first[same][textured]])]
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        block = vectors[start : start + _ROWS_AT_ONCE].reshape(-1, _SIDE, _SIDE)
        for orientation in (block, block.swapaxes(1, 2)):
            for turns in range(4):
                turned = np.rot90(orientation, turns, (1, 2)).reshape(len(block), -1)
                pairs.append(np.array(np.nonzero(turned @ vectors[start:].T > _ALIKE)) + start)
    left, right = np.hstack(pairs)
    same_colour = np.abs(colours[left] - colours[right]).max(1, initial=0) < _SAME_COLOUR
    left, right = left[same_colour], right[same_colour]
    links = coo_array((np.ones(len(left)), (left, right)), shape=(len(vectors), len(vectors)))
    return np.asarray(connected_components(links, directed=False)[1])
