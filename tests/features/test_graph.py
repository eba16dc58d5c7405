import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from PIL import Image
from sklearn.pipeline import make_pipeline

from tests.helpers import TINY, OwnNet, tissue
from tissuefit import PDBLClassifier, PyramidFeatures, TissuefitError
from tissuefit.features.synthetic import synthetic_patches


def pyramid(pixels, levels):
    """The paper's input at each level, resized by Pillow."""
    for level in levels:
        planes = [Image.fromarray(plane) for plane in np.float32(pixels).transpose(2, 0, 1)]
        resized = [plane.resize((level, level), Image.Resampling.BILINEAR) for plane in planes]
        yield (torch.tensor(np.stack(resized))[None] - 128) / 128


def features(images, **settings):
    return PyramidFeatures("pdbl", int8=False, **settings).fit_transform(images)


@pytest.mark.parametrize("device", ["torch-cpu", "cpu-f32"])
def test_features_are_each_stages_mean_at_each_level(tiny_resnet, device):
    images = synthetic_patches(2, (200, 150))
    net = timm.create_model("resnet18", **TINY["resnet18"]).eval()
    net.load_state_dict(safetensors.torch.load_file(tiny_resnet / "model.safetensors"))
    stages = [
        stage.mean((2, 3))[0].detach()
        for level in pyramid(images[1], (224, 160, 112))
        for stage in net.forward_intermediates(level, indices=4, intermediates_only=True)
    ]
    ours = features(images, encoder=tiny_resnet, device=device)[1]
    np.testing.assert_allclose(ours, torch.cat(stages), rtol=1e-3, atol=1e-5)


def test_a_transformers_features_are_its_patch_tokens_mean(tiny_vit):
    images = synthetic_patches(2, (224, 224))
    net = timm.create_model("vit_small_patch16_224", **TINY["vit_small_patch16_224"]).eval()
    net.load_state_dict(safetensors.torch.load_file(tiny_vit / "model.safetensors"))
    # The final norm of an untrained network has no scale or shift of its own.
    blocks = net.forward_intermediates(
        *pyramid(images[1], [224]), norm=True, intermediates_only=True
    )
    ours = features(images, encoder=tiny_vit, levels=[224, 112], device="cpu-f32")[1]
    np.testing.assert_allclose(
        ours[:128], torch.cat([b.mean((2, 3))[0] for b in blocks]).detach(), atol=5e-3
    )


@pytest.mark.parametrize(
    ("create", "width"),
    [
        (lambda: timm.create_model("resnet50"), 3840),
        (lambda: timm.create_model("efficientnet_b0"), 1456),
        (torchvision.models.shufflenet_v2_x1_0, 812),
    ],
)
def test_the_papers_encoders_load_from_a_file_with_its_widths(tmp_path, create, width):
    safetensors.torch.save_file(create().state_dict(), tmp_path / "weights.safetensors")
    found = features([tissue("pink")], encoder=tmp_path / "weights.safetensors", device="torch-cpu")
    assert found.shape == (1, 3 * width)


def test_a_users_module_is_pooled_at_its_stages_and_left_as_it_was():
    net, image = OwnNet().train(), tissue("pink")
    ours = features([image], encoder=net, stages=["first", "second"], levels=[40], device="cpu-f32")
    first = net.first(*pyramid(image, [40]))
    expected = torch.cat([first.mean((2, 3)), net.second(first).mean((2, 3))], 1)
    np.testing.assert_allclose(ours, expected.detach(), atol=1e-4)
    assert net.training
    assert all(parameter.requires_grad for parameter in net.parameters())


def test_a_classifier_tied_to_one_size_does_not_stop_the_pyramid():
    net = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 8, 8), torch.nn.Flatten(), torch.nn.Linear(4 * 49, 2)
    )
    found = features(
        [tissue("pink")], encoder=net, stages=["0"], levels=[56, 32], device="torch-cpu"
    )
    assert found.shape == (1, 8)


@pytest.mark.parametrize("stages", [None, ["third"]])
def test_missing_stages_are_refused_with_the_choices(stages):
    with pytest.raises(TissuefitError, match="first, second"):
        features([tissue("pink")], encoder=OwnNet(), stages=stages)


def test_the_parts_work_in_a_scikit_learn_pipeline(tiny_resnet, train, unseen):
    pipeline = make_pipeline(PyramidFeatures(encoder=tiny_resnet, levels=[56]), PDBLClassifier())
    known, new = sorted(train.glob("*/*")), sorted(unseen.glob("*/*"))
    pipeline.fit(known, [path.parent.name for path in known])
    assert list(pipeline.predict(new)) == [path.parent.name for path in new]
