import numpy as np
import pytest
import torch

import tissuefit
from tissuefit.features import methods
from tissuefit.features.ensemble import EnsembleExtractor, EnsembleMember
from tissuefit.features.recipe import Pooling
from tissuefit.features.synthetic import synthetic_patches


@pytest.fixture
def parts(tiny_vit, tiny_resnet):
    """On grids of 7, 8 and 7."""
    return (
        EnsembleMember(str(tiny_vit), 56, Pooling(magnitudes=True, mirrored=True)),
        EnsembleMember(str(tiny_vit), 64, Pooling(magnitudes=True), ("blocks.1",)),
        EnsembleMember(str(tiny_resnet), 56, Pooling()),
    )


def test_its_features_are_its_members_side_by_side(parts):
    ensemble = EnsembleExtractor.create(parts, (70, 46), int8=False, device="torch-cpu")
    patches = torch.from_numpy(synthetic_patches(3, (70, 46)))
    first, second, third = (member.build() for member in ensemble.encoders)
    both = torch.cat([first(patches), first(patches.flip(1))], 1)
    cells = both, both.abs(), second(patches), second(patches).abs(), third(patches)
    expected = torch.cat([part.mean((1, 2)) for part in cells], 1)
    np.testing.assert_allclose(list(ensemble.features(patches.numpy())), expected, atol=1e-5)


def test_a_mirrored_members_cells_stay_where_their_tissue_is(parts):
    graph = EnsembleExtractor.create(parts[:1], (56, 56), int8=False, device="torch-cpu").build()
    patches = torch.from_numpy(synthetic_patches(2, (56, 56)))
    torch.testing.assert_close(graph(patches.flip(1)).flip(1), graph(patches))


def test_a_model_on_it_is_stored_and_updated(parts, train, unseen, tmp_path, monkeypatch):
    monkeypatch.setitem(
        methods.METHODS, "fast", methods.MethodDefaults("", (56,), "ridge", None, parts)
    )
    fitted = tissuefit.fit(train, fast=True, device="cpu")
    fitted.save(tmp_path / "m.tfit")
    model = tissuefit.load(tmp_path / "m.tfit", device="cpu")
    assert model.info() == fitted.info()
    assert np.array_equal(model.predict(unseen).probabilities, fitted.predict(unseen).probabilities)
    assert model.update(unseen).info()["training_images"] == [17] * 3
    tuned = model.update(unseen, replace=True, training=tissuefit.Training(1))
    assert tuned.info()["encoder"] == "vit_small_patch16_224"


def test_fast_takes_no_other_recipe(train):
    with pytest.raises(tissuefit.TissuefitError, match="fast=True chooses its own features"):
        tissuefit.fit(train, fast=True, encoder="resnet50")
