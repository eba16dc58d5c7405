import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from tests.heads.test_estimators import problem
from tissuefit import TissuefitError
from tissuefit.data.splits import stratified_group_folds
from tissuefit.heads.calibration import cross_validate_head
from tissuefit.heads.choices import parse_classifier
from tissuefit.heads.conventional import fit_conventional_head
from tissuefit.heads.nonlinear import ArrayHead
from tissuefit.heads.sufficient_statistics import SufficientStatistics
from tissuefit.model.head_fit import fit_head


def scaled(estimator):
    return make_pipeline(MinMaxScaler(), estimator)


REFERENCES = {
    "rf:trees=60,depth=6": RandomForestClassifier(60, max_depth=6, random_state=3),
    "cart": DecisionTreeClassifier(random_state=3),
    "nb": GaussianNB(),
    "lda": LinearDiscriminantAnalysis(),
    "knn:k=7": scaled(KNeighborsClassifier(7)),
    "lr:C=2": scaled(LogisticRegression(C=2, tol=1e-8, max_iter=5000)),
    "svm": scaled(SVC(kernel="linear", break_ties=True)),
    "SVM: kernel=RBF, C=5": scaled(SVC(C=5, break_ties=True)),
    "svm:kernel=sigmoid,gamma=0.02": scaled(SVC(kernel="sigmoid", gamma=0.02, break_ties=True)),
}


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("text", REFERENCES)
def test_the_stored_arrays_predict_as_scikit_learn_does(text, classes):
    train, labels, test, _ = problem(200, 30)
    train, labels, test = train.astype(np.float32), labels % classes, test.astype(np.float32)
    head = fit_conventional_head(parse_classifier(text), train, labels, "range", 3)
    found, reference = head.probabilities(head.scores(test)), REFERENCES[text].fit(train, labels)
    if hasattr(reference, "predict_proba"):
        assert np.mean(np.abs(found - reference.predict_proba(test)).max(1) < 0.01) > 0.995
    else:
        assert np.mean(found.argmax(1) == reference.predict(test)) > 0.995


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("forest", "Choose from"),
        ("rf:tres=5", "Those of rf are: trees, depth"),
        ("rf:trees=0", "trees"),
        ("svm:kernel=poly", "poly"),
        ("svm:C=nan", r"\$\.c"),
    ],
)
def test_a_wrong_setting_is_named(text, cause):
    with pytest.raises(TissuefitError, match=cause):
        parse_classifier(text)


@pytest.mark.parametrize("text", ["ridge", "pdbl", "svm"])
def test_copies_do_not_vouch_for_one_another(text):
    train, labels, test, truth = problem(60, 200, noise=6)
    copies = train.repeat(5, 0) + np.random.default_rng(0).normal(0, 0.5, (300, 200))
    labels = labels.repeat(5)

    def fit(features, labels):
        return fit_head(parse_classifier(text), features, labels, "standard", 0, len(labels))

    held_out = cross_validate_head(
        fit, copies, labels, stratified_group_folds(labels, np.arange(300) // 5, 5, 0)
    )
    head = fit(copies, labels).with_inverse_temperature(held_out.inverse_temperature(labels))
    found = head.probabilities(head.scores(test))
    assert found.max(1).mean() < np.mean(found.argmax(1) == truth) + 0.1


def test_a_tree_with_a_loop_is_refused_and_not_followed():
    train, labels, *_ = problem(50, 5)
    head = fit_conventional_head(parse_classifier("cart"), train, labels, "none", 0)
    looped = dict(head.arrays, children=np.zeros_like(head.arrays["children"]))
    with pytest.raises(ValueError, match="loop"):
        ArrayHead("forest", looped, 4).check()


@given(st.integers(3, 60), st.integers(1, 30), st.integers(0, 99))
def test_stand_ins_have_the_datas_means_and_scatter(samples, width, seed):
    features, labels = (
        np.random.default_rng(seed).normal(3, 2, (samples, width)),
        np.arange(samples) % 3,
    )
    features[:, 0] = 1
    stand_ins, theirs = SufficientStatistics.of(features, labels).synthetic_samples()
    np.testing.assert_allclose(stand_ins.T @ stand_ins, features.T @ features, rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(
        np.eye(3)[theirs].T @ stand_ins, np.eye(3)[labels].T @ features, atol=1e-3
    )
