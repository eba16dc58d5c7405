"""What GPUs need of us, tested on PyTorch's meta device, on mocks, and on a GPU if there is one."""

import copy

import numpy as np
import pytest
import torch

import tissuefit
from tests.helpers import PATCH
from tests.model.test_tfit import STORED
from tissuefit import TissuefitError, Training
from tissuefit.features.encoder import EncoderExtractor
from tissuefit.features.synthetic import synthetic_patches
from tissuefit.model.export import _FromTensors
from tissuefit.runtime import gpus, on_torch
from tissuefit.runtime.program import EncodedPatch, Program
from tissuefit.training import loop

PATCHES = synthetic_patches(23, (PATCH, PATCH))
CPU = torch.device("cpu")


class OneDevice(torch.overrides.TorchFunctionMode):
    """Refuses any operation on a tensor that has stayed on the CPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert all(a.is_meta for a in args if isinstance(a, torch.Tensor)), function
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("encoder", ["tiny_resnet", "tiny_vit"])
def test_a_copy_of_an_int8_graph_shares_no_tensor_with_the_first(request, encoder):
    extractor = EncoderExtractor.create(request.getfixturevalue(encoder), [PATCH], (PATCH, PATCH))
    first, pixels = extractor.build(), torch.from_numpy(PATCHES[:2])
    expected, on_meta = first(pixels), pixels.to("meta")
    second = copy.deepcopy(first)
    first.to("meta")
    assert extractor.describe().int8
    torch.testing.assert_close(second(pixels), expected)
    with OneDevice():
        found = first(on_meta)
    assert found.shape == expected.shape


def test_every_tensor_of_an_export_moves_with_it(model):
    network, pixels = (
        _FromTensors(model._classifier).to("meta"),
        torch.rand(2, 3, 56, 56).to("meta"),
    )
    assert network.confidence
    with OneDevice():
        assert network(pixels).shape == (2, 3)


@pytest.fixture
def one_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    gpus._computes.cache_clear()
    yield
    gpus._computes.cache_clear()


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_card_that_is_too_old_gives_way_to_the_cpu(
    model, model_file, unseen, one_gpu, monkeypatch, device
):
    def ones(*size, device=None, **options):
        if device == "cuda:0":
            raise RuntimeError("CUDA error: no kernel image is available for execution")
        return real(*size, device=device, **options)

    real = torch.ones
    monkeypatch.setattr(torch, "ones", ones)
    with pytest.warns(UserWarning, match="cannot compute on the GPU cuda:0.*no kernel image"):
        found = tissuefit.load(model_file, device=device).predict(unseen)
    np.testing.assert_allclose(found.probabilities, model.predict(unseen).probabilities, atol=1e-5)


def test_a_gpu_whose_results_differ_gives_way_to_the_cpu(model, model_file, unseen, monkeypatch):
    def run(self, patches):
        return (EncodedPatch(np.zeros(self.width), None) for _ in patches)

    monkeypatch.setattr(on_torch.TorchRunner, "run", run)
    monkeypatch.setattr(on_torch, "working_gpus", lambda device: [torch.device("meta")])
    monkeypatch.setattr(gpus, "working_gpus", lambda device: [torch.device("mps")])
    with pytest.warns(UserWarning, match="mps device cannot run.*differ from the CPU's"):
        found = tissuefit.load(model_file, device="mps").predict(unseen)
    assert found.labels == model.predict(unseen).labels


def runner_with_room_for(count, graph):
    def check(module, inputs):
        if len(inputs[0]) > count:
            raise torch.OutOfMemoryError("CUDA out of memory")

    runner = on_torch.TorchRunner(Program(lambda _: graph, False, lambda: PATCHES, None), [CPU])
    graph.register_forward_pre_hook(check)
    return runner


def test_running_out_of_memory_shrinks_the_batch_and_loses_no_patch(tiny_resnet):
    graph = EncoderExtractor.create(tiny_resnet, [PATCH], (PATCH, PATCH)).build()
    expected = graph(torch.from_numpy(PATCHES)).mean((1, 2))
    found = [encoded.features for encoded in runner_with_room_for(1, graph).run(PATCHES)]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(TissuefitError, match="device='cpu'"):
        list(runner_with_room_for(0, graph).run(PATCHES))


def test_training_out_of_memory_starts_again_with_smaller_batches(train, tiny_resnet, monkeypatch):
    def forward(network, patches):
        if len(patches) > 6:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(network, patches)

    real = loop.TrainableNetwork.forward
    monkeypatch.setattr(loop.TrainableNetwork, "forward", forward)
    options = {"encoder": tiny_resnet, "levels": [32], "training": Training(epochs=1)}
    with pytest.warns(UserWarning, match="starts again") as said:
        assert tissuefit.fit(train, method="finetune", **options).history
    assert str(said[-1].message).endswith("batch_size=5.")


def test_an_update_trains_on_the_device_that_was_asked_for(unseen, tmp_path, monkeypatch):
    def training_device(device):
        raise LookupError(device)

    monkeypatch.setattr(loop, "training_device", training_device)
    stored = tissuefit.load(STORED / "version-3-ensemble.tfit", device="cpu-f32")
    with pytest.raises(LookupError, match="cpu-f32"):
        stored.update(unseen, replace=True, training=Training(epochs=1))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no cuda device")
def test_a_real_gpu_in_two_lanes_with_little_memory_gives_the_cpus_features():
    def features(device):
        extractor = EncoderExtractor.create("dino_small", [224], (PATCH, PATCH), device=device)
        return np.array(list(extractor.features(patches))), extractor.runner

    patches, total = np.tile(PATCHES, (12, 1, 1, 1)), torch.cuda.mem_get_info()[1]
    expected, _ = features("torch-cpu")
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 5e8) / total)
    try:
        found, runner = features("cuda:0,0")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert runner.name == "torch-cuda-f16"
    assert runner._batch_size < 128
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected - expected.mean(0))
