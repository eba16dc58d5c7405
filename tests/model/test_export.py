import json
import sys
from unittest import mock

import numpy as np
import onnxruntime
import pytest
import torch

import tissuefit
from tests.helpers import COLOURS, tissue
from tissuefit import TissuefitError
from tissuefit.features.ensemble import EnsembleMember
from tissuefit.features.methods import METHODS, MethodDefaults
from tissuefit.features.recipe import Pooling

HAS_TORCHSCRIPT = torch.__version__ < "2.16"
#: Blends of the classes, so that the probabilities are not all 0 or 1.
PATCHES = np.stack(
    [tissue(first) // 2 + tissue(second, seed=1) // 2 for first in COLOURS for second in COLOURS]
)


@pytest.fixture(scope="module", params=["pyramid", "ensemble"])
def fitted(request, train, tiny_resnet, tiny_vit):
    if request.param == "pyramid":
        options = {"encoder": tiny_resnet, "levels": [56, 32]}
        return tissuefit.fit(train, mpp=0.5, device="torch-cpu", **options)
    parts = (
        EnsembleMember(str(tiny_resnet), 56, Pooling()),
        EnsembleMember(str(tiny_vit), 64, Pooling(True, True)),
    )
    with mock.patch.dict(METHODS, fast=MethodDefaults("", (56,), "ridge", None, parts)):
        return tissuefit.fit(train, fast=True, mpp=0.5, device="torch-cpu")


def test_onnx_runtime_gives_what_predict_does(fitted, tmp_path):
    fitted.export(tmp_path / "m.onnx", to="onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    for batch in (PATCHES, PATCHES[:1]):
        [found] = session.run(["probabilities"], {"patches": batch})
        np.testing.assert_allclose(found, fitted.predict(batch).probabilities, atol=2e-3)
    assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"]) == list(COLOURS)
    assert sys.prefix.encode() not in (tmp_path / "m.onnx").read_bytes()


@pytest.mark.skipif(not HAS_TORCHSCRIPT, reason="this PyTorch has no TorchScript")
def test_the_wsinfer_folder_gives_what_predict_does(fitted, tmp_path):
    fitted.export(tmp_path, to="wsinfer")
    config = json.loads((tmp_path / "config.json").read_text())
    assert (config["patch_size_pixels"], config["spacing_um_px"]) == (56, 0.5)
    assert config["class_names"] == list(COLOURS)
    network = torch.jit.load(tmp_path / "torchscript_model.pt")
    network = torch.jit.optimize_for_inference(network)  # As WSInfer's --speedup does.
    logits = network(torch.from_numpy(PATCHES).permute(0, 3, 1, 2) / 255)
    np.testing.assert_allclose(logits.softmax(1), fitted.predict(PATCHES).probabilities, atol=2e-3)


def test_without_torchscript_the_error_names_the_extra(model, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.16.0"))
    with pytest.raises(TissuefitError, match=r"pip install.*\[wsinfer\]"):
        model.export(tmp_path / "out", to="wsinfer")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "cause"), [({}, "known scale"), ({"mpp": 0.5, "stain": "reinhard"}, "`stain`")]
)
def test_a_model_that_wsinfer_would_run_wrongly_is_refused(
    train, tiny_resnet, tmp_path, options, cause
):
    model = tissuefit.fit(train, encoder=tiny_resnet, levels=[56], **options)
    with pytest.raises(TissuefitError, match=cause):
        model.export(tmp_path, to="wsinfer")
