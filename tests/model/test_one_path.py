"""fit, update and compare make the same model from the same labels."""

import numpy as np
import pandas as pd
import pytest

import tissuefit
from tests.helpers import COLOURS, save, tissue

TRAINING = tissuefit.Training(epochs=2, batch_size=8)
CASES = {
    "ridge": ("auto", {}),
    "balanced and augmented": ("auto", {"balance": True, "augment": True, "seed": 3}),
    "pdbl": ("pdbl", {}),
    "handcrafted": ("handcrafted", {"classifier": "rf:trees=20"}),
    "transfer": ("transfer", {}),
    "finetune": ("finetune", {"training": TRAINING}),
}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Classes that overlap, so that calibration matters, and some unfamiliar test patches."""
    folder, rng, rows = tmp_path_factory.mktemp("overlapping"), np.random.default_rng(0), []
    for index in range(75):
        name, other = rng.choice(list(COLOURS), 2, replace=False)
        weight = rng.uniform(0.4, 1)
        pixels = weight * tissue(name, seed=index) + (1 - weight) * tissue(other, seed=index)
        pixels[::4] /= 4 if index >= 70 else 1
        rows.append((save(folder / f"{index}.png", pixels.astype(np.uint8)), name, index // 10))
    frame = pd.DataFrame(rows, columns=["path", "label", "patient"])
    return frame[:60], frame[60:]


@pytest.mark.parametrize("case", CASES)
def test_compare_gives_the_probabilities_of_the_model_that_fit_makes(case, tables, tiny_resnet):
    (train, test), (method, options) = tables, CASES[case]
    options = options | ({} if method == "handcrafted" else {"levels": [56]})
    encoder = None if method == "handcrafted" else tiny_resnet
    classifier = options.pop("classifier", None)
    model = tissuefit.fit(train, method=method, encoder=encoder, classifier=classifier, **options)
    expected = model.predict(test)
    comparison = tissuefit.compare(
        train,
        test=test,
        methods=method,
        encoders=encoder or (),
        classifiers=classifier or (),
        **options,
    )
    found = comparison.to_frame("predictions").filter(like="prob_")
    np.testing.assert_allclose(found, expected.probabilities, atol=1e-4)
    assert expected.unfamiliar > 0 or method in {"transfer", "finetune"}


def test_update_gives_the_model_that_fit_makes(tables, model, tiny_resnet):
    train, _ = tables
    fitted = tissuefit.fit(train, encoder=tiny_resnet, levels=[56], mpp=0.5, device="cpu")
    assert model.update(train, replace=True).info() == fitted.info()
