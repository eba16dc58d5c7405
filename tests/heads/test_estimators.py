import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from tissuefit import PDBLClassifier, TunedRidgeClassifier
from tissuefit.heads.linear import project_to_simplex


def problem(samples, features, noise=2.0, seed=0):
    """Four unequal classes, with features of unequal scales: training and test data."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, samples + 1000, p=[0.4, 0.3, 0.2, 0.1])
    X = rng.normal(size=(4, features))[labels] + rng.normal(0, noise, (len(labels), features))
    X = X * rng.uniform(0.5, 3, features) + 5
    return X[:samples], labels[:samples], X[samples:], labels[samples:]


def the_paper(train, labels, test):
    n = len(train)
    d = min(int(0.9 * n) if n <= 2000 else 2000, train.shape[1])  # Eq. 17
    b = train - train.mean(0)  # Eq. 9
    c = b.T @ b / n  # Eq. 10
    u = np.linalg.svd(c, hermitian=True)[0][:, :d]  # Eq. 11
    a = b @ u  # Eq. 12
    pseudo_inverse = np.linalg.inv(0.001 * np.eye(d) + a.T @ a) @ a.T  # Eq. 15
    w = pseudo_inverse @ np.eye(4)[labels]  # Eq. 14
    return (test - train.mean(0)) @ u @ w  # Eq. 13 and 16


@pytest.mark.parametrize("estimator", [PDBLClassifier(), TunedRidgeClassifier()], ids=repr)
def test_scikit_learns_contract(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("shape", [(60, 300), (100, 95), (300, 40), (2100, 2200), (5000, 60)])
def test_pdbl_is_equations_9_to_16(shape):
    train, labels, test, _ = problem(*shape)
    scores = PDBLClassifier().fit(train, labels).decision_function(test)
    np.testing.assert_allclose(scores, the_paper(train, labels, test), atol=1e-7)


@pytest.mark.parametrize("shape", [(60, 300), (900, 40)])
def test_the_tuned_ridge_is_scikit_learns(shape):
    train, labels, test, _ = problem(*shape)
    alphas = np.logspace(-1, 4, 11)
    scaler = StandardScaler().fit(train)
    scaled, onehot = scaler.transform(train), np.eye(4)[labels]

    def generalised_cross_validation(alpha):
        inverse = np.linalg.inv(scaled.T @ scaled + alpha * np.eye(shape[1]))
        hat = scaled @ inverse @ scaled.T + 1 / len(train)
        return np.sum((onehot - hat @ onehot) ** 2) / (len(train) - np.trace(hat)) ** 2

    reference = Ridge(min(alphas, key=generalised_cross_validation)).fit(scaled, onehot)
    ours = TunedRidgeClassifier(alphas).fit(train, labels)
    assert ours.alpha_ == pytest.approx(reference.alpha)
    expected = reference.predict(scaler.transform(test))
    np.testing.assert_allclose(ours.decision_function(test), expected, atol=1e-7)


@pytest.mark.parametrize("estimator", [PDBLClassifier, TunedRidgeClassifier])
@pytest.mark.parametrize(("shape", "noise"), [((300, 1000), 7), ((3000, 30), 3)])
def test_confidence_is_near_accuracy(estimator, shape, noise):
    train, labels, test, truth = problem(*shape, noise)
    fitted = estimator().fit(train, labels)
    assert fitted.predict_proba(test).max(1).mean() == pytest.approx(
        fitted.score(test, truth), abs=0.1
    )


@pytest.mark.parametrize("estimator", [PDBLClassifier, TunedRidgeClassifier])
def test_identical_images_and_constant_features_do_no_harm(estimator):
    X = np.repeat([[1.0, 0, 7], [0, 1, 7]], 10, 0)
    assert list(estimator().fit(X, np.repeat(["a", "b"], 10)).predict(X[[0, -1]])) == ["a", "b"]
    assert np.isfinite(
        estimator().fit(np.ones((4, 9)), [0, 0, 1, 1]).predict_proba(np.ones((1, 9)))
    ).all()


def test_features_that_are_mostly_empty_bins_are_still_standardised():
    train, labels, test, truth = problem(300, 20)
    train, test = (
        np.column_stack([X, 1e4 * np.sin(99 * X[:, 0]), np.zeros((len(X), 50))])
        for X in (train, test)
    )
    assert TunedRidgeClassifier().fit(train, labels).score(test, truth) > 0.8


@pytest.mark.parametrize("estimator", [PDBLClassifier, TunedRidgeClassifier])
def test_the_features_are_never_copied(estimator):
    X = np.random.default_rng(0).random((60_000, 400), np.float32)
    tracemalloc.start()
    estimator().fit(X, np.arange(len(X)) % 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@given(st.lists(st.floats(-2, 2), min_size=2, max_size=6).map(np.array))
def test_nearest_shares_solve_the_constrained_problem(scores):
    zeros = np.zeros(len(scores))
    nearest = minimize(
        lambda shares: np.sum((shares - scores) ** 2),
        zeros,
        bounds=[(0, 1)] * len(scores),
        constraints={"type": "eq", "fun": lambda shares: shares.sum() - 1},
        tol=1e-12,
    )
    np.testing.assert_allclose(project_to_simplex(scores), nearest.x, atol=1e-4)


@pytest.mark.parametrize("shape", [(500, 700), (700, 500)])
def test_iterating_for_the_axes_gives_nearly_the_exact_scores(shape, monkeypatch):
    rng = np.random.default_rng(0)
    features = rng.normal(size=shape).astype(np.float32) / np.arange(1, shape[1] + 1)
    labels = (features[:, :3] * [1, 2, 3]).argmax(1)
    exact = PDBLClassifier(100).fit(features, labels).decision_function(features)
    monkeypatch.setattr("tissuefit.heads.pca.ITERATE_FROM", 400)
    found = PDBLClassifier(100).fit(features, labels).decision_function(features)
    assert 0 < np.linalg.norm(found - exact) < 0.15 * np.linalg.norm(exact)
    assert np.mean(found.argmax(1) == exact.argmax(1)) > 0.97
