import pytest

from tissuefit import TissuefitError
from tissuefit.slides.scale import StatedScale, downsample_for


@pytest.mark.parametrize(
    ("recorded", "stated", "force", "expected"),
    [
        (None, None, False, None),
        (None, 0.5, False, (0.5, 0.5)),
        ((0.499, 0.498), None, False, (0.499, 0.498)),
        ((0.499, 0.498), 0.5, False, (0.499, 0.498)),
        ((0.499, 0.498), 0.25, True, (0.25, 0.25)),
    ],
)
def test_a_slides_scale(recorded, stated, force, expected):
    assert StatedScale(stated, force).of("a.svs", recorded) == expected


@pytest.mark.parametrize("stated", [0.25, 0, -1, float("nan"), float("inf"), 353])
def test_a_contradictory_or_absurd_scale_is_refused(stated):
    cause = "`mpp` says 0.25" if stated == 0.25 else "mpp=.* is not a microscope's scale"
    with pytest.raises(TissuefitError, match=cause):
        StatedScale(stated).of("a.svs", (0.5, 0.5))


@pytest.mark.parametrize(
    ("source", "model", "step"), [(None, None, 1), (0.25, 0.5, 2), (2, 0.5, 0.25), (0.499, 0.5, 1)]
)
def test_steps(source, model, step):
    assert downsample_for("a.svs", source, model) == step


@pytest.mark.parametrize(
    ("source", "model", "remedy"),
    [
        (None, 0.5, "Pass the slide's scale"),
        (0.5, None, "Fit the model again"),
        (2.1, 0.5, "coarser"),
    ],
)
def test_a_scale_is_never_guessed(source, model, remedy):
    with pytest.raises(TissuefitError, match=f"a.svs.*{remedy}"):
        downsample_for("a.svs", source, model)
