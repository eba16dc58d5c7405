import zipfile

import numpy as np
import pytest
import safetensors.numpy

import tissuefit
from tests.helpers import tissue, write_classes
from tests.model.test_export import PATCHES
from tests.model.test_tfit import STORED
from tissuefit import TissuefitError, Training
from tissuefit.heads.sufficient_statistics import SufficientStatistics


@pytest.fixture(scope="module")
def labs(tmp_path_factory):
    """The second lab has one of the first's classes, and the third only a new one."""
    folder = tmp_path_factory.mktemp("labs")
    return (
        write_classes(folder / "first", 15, names=["pink", "purple"]),
        write_classes(folder / "second", 30, seed=50, names=["pink"]),
        write_classes(folder / "third", 9, seed=200, names=["blue"]),
    )


@pytest.fixture
def fit(tiny_resnet):
    return lambda data, **options: tissuefit.fit(
        data, encoder=tiny_resnet, levels=[56], mpp=0.5, **options
    )


def scores(model):
    classifier = model._classifier
    return classifier.head.scores(np.array(list(classifier.extractor.features(PATCHES))))


@pytest.mark.parametrize("classifier", ["ridge", "pdbl:components=12", "pdbl", "lda"])
def test_merged_updates_equal_a_fit_on_the_union(fit, labs, tmp_path, classifier):
    model = fit(labs[0], classifier=classifier)
    for lab in labs[1:]:
        model.save(tmp_path / "m.tfit", overwrite=True)
        model = tissuefit.load(tmp_path / "m.tfit").update(lab, new_classes=True)
    union = fit(labs, classifier=classifier)
    assert model.info()["training_images"] == union.info()["training_images"] == [9, 45, 15]
    np.testing.assert_allclose(
        scores(model), scores(union), atol=0.01 * np.abs(scores(union)).max()
    )
    assert model.evaluate(labs).metrics["split"]["images_in_training"] == 69


def test_a_merge_augments_the_new_data_as_the_old_was(fit, labs):
    merged, union = (
        fit(labs[0], augment=True).update(labs[2], new_classes=True),
        fit(labs[::2], augment=True),
    )
    np.testing.assert_allclose(scores(merged), scores(union), atol=0.02)


def test_a_new_class_is_mapped_and_measured(fit, labs, slide):
    areas = fit(labs[0]).update(labs[2], new_classes=True).map(slide).areas["blue"]
    assert [areas["share"], areas["weighted_share"]] == pytest.approx([5 / 8] * 2, abs=0.08)


def test_the_summary_holds_no_images_features_and_can_be_left_out(fit, labs, tiny_resnet, tmp_path):
    fit(labs[0]).save(tmp_path / "m.tfit")
    with zipfile.ZipFile(tmp_path / "m.tfit") as archive:
        arrays = safetensors.numpy.load(archive.read("summary.safetensors"))
    features = tissuefit.PyramidFeatures(encoder=tiny_resnet, levels=[56]).fit_transform(labs[0])
    shuffled = np.random.default_rng(0).permutation(len(features))
    other = SufficientStatistics.of(features[shuffled], (np.arange(30) // 15)[shuffled])
    found = arrays["images.factor"]
    np.testing.assert_allclose(found.T @ found, other.factor.T @ other.factor, atol=1e-5)
    assert not np.tril(found, -1).any()

    fit(labs[0]).save(tmp_path / "plain.tfit", summary=False)
    with pytest.raises(TissuefitError, match="replace=True"):
        tissuefit.load(tmp_path / "plain.tfit").update(labs[2])


def test_images_are_not_learnt_twice(fit, labs):
    model = fit(labs[0])
    with pytest.warns(UserWarning, match="left out 30 patches"):
        assert model.update([labs[0], labs[2]]).info()["training_images"] == [9, 15, 15]
    with pytest.raises(TissuefitError, match="already trained on all"):
        model.update(labs[0])


def test_replacing_equals_a_fit_on_the_new_data_alone(fit, labs):
    replaced = fit(labs[0], classifier="knn").update(labs[1:], replace=True, classifier="ridge")
    assert replaced.info()["id"] == fit(labs[1:]).info()["id"]
    assert replaced.evaluate(labs[0], ignore="purple").metrics["split"]["images_in_training"] == 0


def test_a_version_1_model_takes_a_new_head_but_cannot_merge(tmp_path):
    data, model = (
        write_classes(tmp_path, 4, size=(32, 32)),
        tissuefit.load(STORED / "version-1-auto.tfit"),
    )
    assert model.update(data, replace=True).evaluate(data).metrics["accuracy"] == 1
    with pytest.raises(TissuefitError, match="cannot merge"):
        model.update(data)


@pytest.mark.filterwarnings("ignore:The stain of")
def test_a_stored_version_2_summary_still_merges(tmp_path):
    model = tissuefit.load(STORED / "version-2-summary.tfit", device="torch-cpu")
    updated = model.update(
        write_classes(tmp_path, 4, names=["blue"], size=(32, 32)), new_classes=True
    )
    assert updated.info()["training_images"] == [4, 6, 6, 6]
    assert updated.predict(tissue("blue", 32, 32, 99)).labels == ["blue"]


def test_one_epoch_and_then_pdbl_as_in_table_vi(fit, train, unseen):
    baseline = fit(train, method="finetune", training=Training(8, 0.01, 8), device="torch-cpu")
    tuned = baseline.update(unseen, replace=True, training=Training(1, 1e-6, validation=0))
    np.testing.assert_allclose(
        tuned._classifier.head.weights, baseline._classifier.head.weights, atol=1e-3
    )
    assert tuned._classifier.extractor.identity != baseline._classifier.extractor.identity
    plugged = tuned.update(unseen, replace=True, classifier="pdbl")
    assert plugged.info()["levels"] == [224, 160, 112]
    assert plugged.evaluate(train).metrics["split"]["images_in_training"] == 36


@pytest.mark.parametrize(
    ("options", "change", "cause"),
    [
        ({"classifier": "rf:trees=5"}, {}, "cannot merge"),
        ({"method": "transfer", "classifier": "ridge"}, {}, "cannot merge"),
        ({}, {"training": Training(1)}, "Pass replace=True"),
        ({}, {"balance": True}, "would need the old images"),
        ({}, {"replace": True}, "only the class 'blue'"),
    ],
)
def test_an_update_that_is_not_defined_is_refused(fit, labs, options, change, cause):
    with pytest.raises(TissuefitError, match=cause):
        fit(labs[0], **options).update(labs[2], **change)
