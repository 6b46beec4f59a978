"""Comparisons of the models with scikit-learn's reference implementations."""

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.svm import SVR as ScikitSVR
from sklearn.svm import LinearSVC

from ccnf_torch.face_models.fisherface import Fisherfaces
from ccnf_torch.face_models.hybrid import fit_exit_threshold
from ccnf_torch.face_models.svm import SVM
from ccnf_torch.models import build_model, scaler, svr
from ccnf_torch.models.base import Task
from ccnf_torch.models.calibration import Calibration
from ccnf_torch.samples import Samples


def make_blobs(row_count, column_count, classes=3):
    y = torch.arange(row_count) % classes
    centres = torch.randn(classes, column_count)
    spread = 0.8 ** torch.arange(column_count)
    x = (centres[y] + torch.randn(row_count, column_count)) * spread
    return x.double() + 3, y.double()


@pytest.mark.parametrize(
    ("row_count", "column_count", "limit"), [(30, 80, 99), (80, 30, 99), (80, 70, 9)]
)
def test_pca_matches_sklearn(row_count, column_count, limit, monkeypatch):
    monkeypatch.setattr(scaler, "MAX_EXACT_PCA_SIZE", limit)
    monkeypatch.setattr(scaler, "MIN_OVERSAMPLING", 16)
    x = make_blobs(row_count, column_count)[0]
    actual = scaler.compute_principal_axes(x - x.mean(0), 8).numpy()
    expected = PCA(8, svd_solver="full").fit(x).components_
    np.testing.assert_allclose(np.abs(expected @ actual), np.eye(8), atol=1e-6)


@pytest.mark.parametrize("shrinkage", [0.0, 0.3])
def test_fisherfaces_match_sklearn(shrinkage):
    x, y = make_blobs(90, 40)
    model = Fisherfaces(3, 10, shrinkage)
    model.fit(x, y)
    z = PCA(10, svd_solver="full").fit_transform(x)
    for class_index in range(3):
        reference = LinearDiscriminantAnalysis("lsqr", shrinkage).fit(z, y == class_index)
        expected = reference.decision_function(z)
        np.testing.assert_allclose(model(x)[:, class_index], expected, atol=1e-3)


@pytest.mark.parametrize("C", [0.3, 3.0, 300.0])
@pytest.mark.parametrize("classes", [2, 4])
def test_svm_matches_sklearn(classes, C):
    x, y = make_blobs(120, 20, classes)
    model = SVM(classes, C=C, components=20)
    model.fit(x, y)
    z = (x - x.mean(0)) / x.var(0, correction=0).sum().sqrt()
    reference = LinearSVC(C=C, dual=False, tol=1e-10).fit(z, y)
    scores = model(x)[:, 1] if classes == 2 else model(x)
    np.testing.assert_allclose(scores, reference.decision_function(z), atol=1e-4)
    np.testing.assert_array_equal(model(x).argmax(1), reference.predict(z))


def test_hybrid_stages_match_separate_fits():
    x, y = make_blobs(120, 36)
    pixels = x[:, :16]
    svm_features = x[:, 6:]
    settings = {"side": 4, "eigenfaces": 8, "shrinkage": 0.05, "C": 3.0, "components": 10}
    hybrid = build_model({"type": "hybrid", **settings}, Task(46, classes=list("abc")))
    hybrid.fit(Samples(svm_features, torch.arange(120), y, named={"first": pixels}), None)
    first = Fisherfaces(3, 8, 0.05)
    second = SVM(3, 3.0, 10)
    first.fit(pixels, y)
    second.fit(svm_features, y)
    torch.testing.assert_close(hybrid.fisherfaces(pixels), first(pixels), rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(hybrid.svm(svm_features), second(svm_features), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(("limit", "tolerance"), [(3000, 1e-3), (100, 0.05)])
def test_svr_exact_and_approximate(limit, tolerance, monkeypatch):
    monkeypatch.setattr(svr, "MAX_EXACT_ROWS", limit)
    x, x_test = torch.rand(2, 600, 2).double() * 3
    y = x.sum(1).sin() + 0.1 * torch.randn(600)
    y = (y - y.mean()) / y.std(correction=0)
    model = svr.SVR(C=2.0, gamma=0.5, epsilon=0.1)
    model.fit(x, 10 * y + 7)
    expected = ScikitSVR(C=2.0, gamma=0.5, epsilon=0.1).fit(x, y).predict(x_test)
    assert np.abs((model(x_test).numpy() - 7) / 10 - expected).mean() < tolerance


def test_calibration_recovers_a_scale_and_a_floor():
    variance = torch.rand(50_000).double() * 2
    model = Calibration()
    model.fit(variance, (3 * variance + 1).sqrt() * torch.randn(50_000))
    assert model.terms.tolist() == pytest.approx([3, 1], abs=0.15)


def test_exit_threshold_preserves_accuracy():
    score = torch.arange(200.0, 0, -1)
    # 100 faces exit without an error, minus a margin of √100.
    assert fit_exit_threshold(score, -(torch.arange(200) >= 100).long()) == 110
    assert fit_exit_threshold(score, -torch.ones(200)) > score.max()
    # Scores reach this magnitude without shrinkage.
    assert fit_exit_threshold(1e6 * score, -torch.ones(200)) > 1e6 * score.max()
