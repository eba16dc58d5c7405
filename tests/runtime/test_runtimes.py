import numpy as np
import pytest
import torch

import tissuefit
from tests.helpers import OwnNet, python, tissue
from tissuefit.features.encoder import EncoderExtractor
from tissuefit.features.synthetic import synthetic_patches
from tissuefit.runtime import on_torch, program
from tissuefit.runtime.gpus import is_available

DEVICES = [
    "cpu",
    "cpu-bf16",
    "cpu-f32",
    "torch-cpu",
    *(
        pytest.param(
            gpu, marks=pytest.mark.skipif(not is_available(gpu), reason=f"no {gpu} device")
        )
        for gpu in ("cuda", "mps")
    ),
]


def run(extractor, patches):
    return np.stack(list(extractor.features(patches)))


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_gives_the_same_answers_on_every_runtime(model, model_file, unseen, device):
    elsewhere = tissuefit.load(model_file, device=device).predict(unseen)
    np.testing.assert_allclose(
        elsewhere.probabilities, model.predict(unseen).probabilities, atol=0.02
    )


@pytest.mark.parametrize("encoder", ["tiny_resnet", "tiny_vit"])
def test_int8_features_stay_near_the_plain_ones(request, encoder):
    path, patches = request.getfixturevalue(encoder), synthetic_patches(24, (56, 56))[16:]
    plain = run(
        EncoderExtractor.create(path, [56], (56, 56), int8=False, device="torch-cpu"), patches
    )
    quantised = EncoderExtractor.create(path, [56], (56, 56), device="cpu")
    assert quantised.int8_ranges
    assert np.linalg.norm(run(quantised, patches) - plain) < 0.25 * np.linalg.norm(
        plain - plain.mean(0)
    )


def test_a_precision_that_disagrees_with_pytorch_is_not_used(tiny_resnet, tmp_path, monkeypatch):
    monkeypatch.setenv("TISSUEFIT_CACHE", str(tmp_path))
    monkeypatch.setattr(program, "TOLERANCE", 1e-4)
    assert (
        EncoderExtractor.create(tiny_resnet, [56], (56, 56), device="cpu").runner.name
        == "openvino-f32"
    )


@pytest.mark.parametrize(("tolerance", "name"), [(0.2, "torch-cpu-bf16"), (1e-6, "torch-cpu-f32")])
def test_several_devices_in_half_precision_keep_order_and_values(
    tiny_vit, monkeypatch, tolerance, name
):
    """The path of two GPUs, on the CPU."""
    monkeypatch.setattr(program, "TOLERANCE", tolerance)
    extractor = EncoderExtractor.create(tiny_vit, [56], (56, 56), device="torch-cpu")
    patches, weights = synthetic_patches(23, (56, 56)), np.ones((128, 2), np.float32)
    graph = program.Program(extractor.build, True, lambda: patches[:4], None)
    runner = on_torch.TorchRunner(graph, [torch.device("cpu")] * 2, [torch.bfloat16])
    features, scores = map(np.array, zip(*runner.run(patches, weights), strict=True))
    assert runner.name == name
    np.testing.assert_allclose(features, run(extractor, patches), atol=0.05)
    np.testing.assert_allclose(scores.mean((1, 2)), features @ weights, atol=1e-3)


def test_a_graph_that_cannot_be_exported_runs_in_pytorch():
    class Branching(OwnNet):
        def forward(self, images):
            return super().forward(images if images.sum() > 0 else -images)

    extractor = EncoderExtractor.create(
        Branching(), [56], (56, 56), stages=["second"], device="cpu"
    )
    with pytest.warns(UserWarning, match="OpenVINO cannot run"):
        assert run(extractor, [tissue("pink")]).shape == (1, 10)


def test_a_damaged_or_unwritable_cache_changes_nothing(tiny_resnet, tmp_path, monkeypatch):
    def features(cache):
        monkeypatch.setenv("TISSUEFIT_CACHE", str(cache))
        return run(
            EncoderExtractor.create(tiny_resnet, [56], (56, 56), device="cpu"), [tissue("pink")]
        )

    expected = features(tmp_path)
    files = list(tmp_path.iterdir())
    for file in files:
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert len(files) == 2
    np.testing.assert_allclose(features(tmp_path), expected, atol=1e-6)
    np.testing.assert_allclose(features(files[0] / "below a file"), expected, atol=1e-6)


def test_a_warm_run_does_not_import_pytorch(model_file, slide, unseen):
    tissuefit.load(model_file, device="cpu").predict(unseen)
    script = (
        "import sys, tissuefit; model = tissuefit.load(sys.argv[1], device='cpu');"
        "model.predict(sys.argv[2]); model.map(sys.argv[3]);"
        "print({'torch', 'sklearn'} & set(sys.modules))"
    )
    assert python("-c", script, model_file, unseen, slide).stdout.strip() == "set()"


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_missing_gpu_is_refused(model_file, unseen):
    with pytest.raises(tissuefit.TissuefitError, match="device='cpu'"):
        tissuefit.load(model_file, device="cuda").predict(unseen)


def test_nothing_is_sent_anywhere(tiny_resnet, train, slide, tmp_path):
    script = """
import os, sys

def forbid(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        os.write(1, event.encode())
        os._exit(3)

sys.addaudithook(forbid)
import tissuefit
tissuefit.fit(sys.argv[1], encoder=sys.argv[2], levels=[56], mpp=0.5, device="cpu").map(sys.argv[3])
from huggingface_hub.constants import HF_HUB_DISABLE_TELEMETRY
print(HF_HUB_DISABLE_TELEMETRY, os.environ["OPENVINO_TELEMETRY_OPTOUT"])
"""
    # OpenVINO keeps quiet where CI is true, and keeps a client id in the home folder otherwise.
    unset = dict.fromkeys(("CI", "OPENVINO_TELEMETRY_OPTOUT", "HF_HUB_DISABLE_TELEMETRY"), "")
    places = {"HOME": tmp_path, "TISSUEFIT_CACHE": tmp_path / "cache"}
    result = python("-c", script, train, tiny_resnet, slide, **unset, **places)
    assert (result.returncode, result.stdout.strip()) == (0, "True 1")
    assert not (tmp_path / "intel").exists()
