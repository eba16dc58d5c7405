"""The streaming arithmetic against the obvious way of doing it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tissuefit.heads.linear import LinearHead
from tissuefit.mapping.blending import blend_windows
from tissuefit.mapping.damage import ReadableTissue
from tissuefit.mapping.grid import WindowAxis, lay_windows
from tissuefit.mapping.stitching import WindowRow, stitched
from tissuefit.mapping.weighted_areas import AreaTally

HEAD = LinearHead(np.zeros((1, 2)), np.zeros(2), 9.0)
SEEDS = st.integers(0, 10**6).map(np.random.default_rng)


def undamaged(tissue):
    return ReadableTissue(tissue, tissue.shape[::-1], set())


def as_channels(scores):
    """The same scores for both heads, on familiar tissue."""
    return np.concatenate([scores, scores, 0 * scores[..., :1]], -1)


@given(st.integers(1, 4), st.integers(1, 4), st.sampled_from([7, 8]), SEEDS)
def test_a_stitched_window_is_the_mean_of_its_grid_positions(rows, columns, grid, rng):
    positions = rng.normal(size=(rows, columns, grid, grid, 3))
    ran = rng.random((rows, columns)) < 0.8
    whole = positions.swapaxes(1, 2).reshape(rows * grid, columns * grid, 3)
    views = np.lib.stride_tricks.sliding_window_view
    found = list(stitched((row[run] for row, run in zip(positions, ran, strict=True)), ran))
    inside = views(ran.repeat(grid, 0).repeat(grid, 1), (grid, grid)).all((2, 3))
    assert np.array_equal([row.present for row in found], inside)
    means = views(whole, (grid, grid), (0, 1)).mean((3, 4))
    np.testing.assert_allclose(np.concatenate([row.channels for row in found]), means[inside])


@given(st.integers(5, 60), st.integers(5, 60), st.integers(2, 12), SEEDS)
def test_voting_is_the_papers(width, height, stride, rng):
    x, y = (
        WindowAxis.covering(width, 12, stride, width),
        WindowAxis.covering(height, 12, stride, height),
    )
    scores = rng.random((y.count, x.count, 2))
    votes = np.zeros((height, width, 2))
    for row, column in np.ndindex(y.count, x.count):
        top, left = row * stride, column * stride
        votes[top : top + 12, left : left + 12, scores[row, column].argmax()] += 1
    rows = (WindowRow(as_channels(row), np.ones(x.count, bool)) for row in scores)
    blended = blend_windows(rows, HEAD, undamaged(np.ones((height, width), bool)), x, y, vote=True)
    np.testing.assert_allclose(
        [row.probabilities for row in blended], votes / votes.sum(2, keepdims=True), atol=2e-3
    )


@given(st.integers(40, 900), st.integers(16, 230), st.integers(10, 60), SEEDS)
def test_every_tissue_pixel_gets_an_answer(length, patch, pixels, rng):
    tissue = rng.random((pixels, pixels)) < 0.02
    axis, _, ran = lay_windows((length, length), (patch, patch), None, tissue)
    positions = (rng.random((row.sum(), 7, 7, 5)) for row in ran)
    fine = axis.subdivided(7)
    blended = blend_windows(
        stitched(positions, ran), HEAD, undamaged(tissue), fine, fine, vote=False
    )
    np.testing.assert_allclose(
        [total for row in blended for total in row.probabilities.sum(1)],
        np.ones(tissue.sum()),
        1e-4,
    )


def map_perfectly(truth):
    """Top classes and weighted areas from perfect scores, at 7 positions to a patch."""
    count = len(truth) // 7
    positions = as_channels(np.eye(2)[truth]).reshape(count, 7, count, 7, 5).swapaxes(1, 2)
    axis = WindowAxis.covering(len(truth), 7, 7, len(truth)).subdivided(7)
    tissue = np.ones(truth.shape, bool)
    tally, labels = AreaTally(tissue.shape, 7, 2), []
    rows = stitched(iter(positions), np.ones((count, count), bool))
    for row in blend_windows(rows, HEAD, undamaged(tissue), axis, axis, vote=False):
        tally.add(row.row, row.columns, row.fractions, row.probabilities, row.ood_scores > 1)
        labels.append(row.probabilities.argmax(1))
    return np.array(labels), tally.shares().pixels(np.s_[0:, 0:], tissue) / truth.size


@pytest.mark.parametrize(("side", "resolved"), [(7, True), (4, False)])
def test_the_smallest_structure_is_one_patch_wide(side, resolved):
    truth = np.zeros((70, 70), int)
    truth[31 : 31 + side, 24 : 24 + side] = 1
    assert map_perfectly(truth)[0].any() == resolved


def test_weighted_areas_keep_what_the_top_class_loses():
    truth = (np.random.default_rng(0).random((70, 70)) < 0.3).astype(int).repeat(4, 0).repeat(4, 1)
    labels, shares = map_perfectly(truth)
    assert labels.mean() < truth.mean() - 0.1
    assert shares[1] == pytest.approx(truth.mean(), abs=0.05)
