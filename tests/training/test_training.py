import numpy as np
import pytest
import safetensors.numpy
import torch

import tissuefit
from tests.helpers import OwnNet, tissue
from tissuefit import TissuefitError, Training
from tissuefit.data.augmentation import AUGMENTATIONS, augment_patch
from tissuefit.training import loop
from tissuefit.training.patch_store import PatchStore, split_patches


@pytest.fixture
def fit(train, tiny_resnet):
    def fit(method="finetune", seed=0, **settings):
        training = Training(**{"epochs": 4, "learning_rate": 0.01, "batch_size": 8} | settings)
        options = {"encoder": tiny_resnet, "levels": [56], "device": "torch-cpu"}
        return tissuefit.fit(train, method=method, training=training, seed=seed, **options)

    return fit


def weights(model):
    return safetensors.numpy.load(model._classifier.extractor.bundled)


def test_the_loss_falls_and_the_curves_are_kept(fit, tmp_path):
    fit("scratch", epochs=10).save(tmp_path / "m.tfit")
    model = tissuefit.load(tmp_path / "m.tfit")
    assert model.history[-1]["loss"] < model.history[0]["loss"] / 3
    assert model.history[-1]["validation_accuracy"] == 1
    model.save_curves(tmp_path / "curves.html")
    assert "validation, by image" in (tmp_path / "curves.html").read_text()


def test_a_seed_repeats_a_run(fit):
    first, again, other = (fit("scratch", seed, epochs=1).info()["id"] for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("layers", "changed"),
    [
        (0, set()),
        (2, {"layer3", "layer4"}),
        ("all", {"conv1", "bn1", "layer1", "layer2", "layer3", "layer4"}),
    ],
)
def test_only_the_chosen_stages_change(fit, tiny_resnet, layers, changed):
    before, after = (
        safetensors.numpy.load_file(tiny_resnet / "model.safetensors"),
        weights(fit(layers=layers)),
    )
    assert {
        name.split(".")[0] for name in after if not np.array_equal(after[name], before[name])
    } == changed


def test_layer_by_layer_frees_one_more_stage_at_a_time():
    settings = Training(10, layers="layerwise")
    assert [settings.free_stages(epoch, 4) for epoch in range(10)] == [
        0,
        0,
        1,
        1,
        2,
        2,
        3,
        3,
        None,
        None,
    ]


@pytest.mark.parametrize("saves_within_epochs", [False, True])
def test_a_killed_run_resumes_to_the_same_model(fit, monkeypatch, saves_within_epochs):
    expected, steps, entropy = fit(layers="layerwise"), [], loop.F.cross_entropy

    def counted(logits, *arguments, **options):
        steps.extend([1] * logits.requires_grad)
        if len(steps) == 11 and logits.requires_grad:
            raise KeyboardInterrupt
        return entropy(logits, *arguments, **options)

    monkeypatch.setattr(loop.F, "cross_entropy", counted)
    monkeypatch.setattr(loop, "_SAVE_EVERY_SECONDS", -1 if saves_within_epochs else 999)
    with pytest.raises(KeyboardInterrupt):
        fit(layers="layerwise")
    assert fit(layers="layerwise").info()["id"] == expected.info()["id"]
    assert len(steps) == 4 * 4 + (1 if saves_within_epochs else 3)


def test_validation_is_by_group_and_is_neither_balanced_nor_augmented():
    labels = np.repeat([0, 1], [80, 20])
    groups, pool = [f"patient {n % 10}" for n in range(100)], PatchStore(None, np.arange(100), "")
    found = split_patches(
        pool, labels, groups, np.ones(100, bool), 0.2, balance=True, augment=True, seed=0
    )
    trained, held = found.training[:, 0], found.validation[:, 0]
    assert (found.kind, np.bincount(labels[held]).tolist()) == ("by group", [16, 4])
    assert not {groups[n] for n in trained} & {groups[n] for n in held}
    assert np.bincount(labels[trained]).tolist() == [16 * 11, 16 * 11]
    assert not found.validation[:, 1].any()


def test_the_augmentations_are_the_papers():
    patch = tissue("pink", 100, 100)
    found = [augment_patch(patch, variant) for variant in range(len(AUGMENTATIONS))]
    turned = [np.rot90(patch, turns) for turns in range(4)]
    assert np.array_equal(found[:7], [*turned, patch[:, ::-1], patch[::-1], patch.swapaxes(0, 1)])
    assert np.array_equal(found[7][10:, 10:], patch[:90, :90])
    ramp = np.tile(np.arange(100, dtype=np.uint8)[:, None, None], (1, 60, 3))
    assert [augment_patch(ramp, variant)[0, 0, 0] for variant in (8, 9, 10)] == [5, 10, 15]
    assert {augment_patch(ramp, variant).shape for variant in range(11)} == {ramp.shape}


def test_a_users_module_is_trained_as_a_copy(train, unseen):
    module = OwnNet()
    before = module.first[0].weight.clone()
    options = {"encoder": module, "stages": ["second"], "levels": [56], "device": "torch-cpu"}
    model = tissuefit.fit(train, method="finetune", training=Training(30, 0.1, 8), **options)
    assert model.evaluate(unseen).metrics["accuracy"] == 1
    assert torch.equal(module.first[0].weight, before)


def test_a_run_that_diverges_says_what_to_change(fit):
    with pytest.raises(TissuefitError, match="Lower `learning_rate`"):
        fit(learning_rate=1e30)
