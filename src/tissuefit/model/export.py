"""A classifier as one graph, in the forms that other programs run."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from tissuefit.common.errors import TissuefitError, explained
from tissuefit.common.outputs import check_writable, staged, staged_file, write_json
from tissuefit.features.compiled import Compiled
from tissuefit.heads.familiarity import DOUBT_FROM, DOUBT_POWER, LEAST_TRUST, TINY, Familiarity
from tissuefit.heads.linear import LinearHead
from tissuefit.model.classifier import Classifier

_CONFIG, _TORCHSCRIPT = "config.json", "torchscript_model.pt"
_IN_CHECKOUT = "In the tissuefit checkout:"


class _Trust(nn.Module):
    """``familiarity.trust`` of features (N, D), as a column."""

    mean: Tensor
    scale: Tensor
    axes: Tensor
    start: Tensor
    least: Tensor

    def __init__(self, known: Familiarity) -> None:
        super().__init__()
        # Only buffers move with the module when WSInfer sends it to a GPU.
        for name, values in (vars(known) | {"start": DOUBT_FROM, "least": LEAST_TRUST}).items():
            self.register_buffer(name, torch.tensor(values))

    def forward(self, features: Tensor) -> Tensor:
        scaled = (features - self.mean) / self.scale
        left = scaled - scaled @ self.axes @ self.axes.T
        score = (left.square().sum(1) / (scaled.square().sum(1) + TINY).sqrt())[:, None]
        factor = (self.start / torch.maximum(score, self.start)) ** DOUBT_POWER
        return torch.maximum(factor, self.least)


class _Logits(nn.Module):
    """Uint8 patches (N, H, W, 3) to the scores whose softmax ``predict`` gives."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        head = classifier.head
        assert isinstance(head, LinearHead)
        assert isinstance(classifier.extractor, Compiled)
        self.pyramid = classifier.extractor.build()
        self.head = nn.Linear(*head.weights.shape)
        self.head.weight.data = torch.tensor(head.weights.T * head.sharpness)
        self.head.bias.data = torch.tensor(head.bias * head.sharpness)
        self.trust = classifier.familiarity and _Trust(classifier.familiarity)
        self.eval().requires_grad_(False)

    def forward(self, patches: Tensor) -> Tensor:
        features = self.pyramid(patches).mean((1, 2))
        logits: Tensor = self.head(features) * (self.trust(features) if self.trust else 1)
        return logits


class _Probabilities(_Logits):
    def forward(self, patches: Tensor) -> Tensor:
        return super().forward(patches).softmax(1)


class _FromTensors(_Logits):
    """WSInfer gives (N, 3, H, W), from 0 to 1."""

    def forward(self, patches: Tensor) -> Tensor:
        return super().forward(255 * patches.permute(0, 2, 3, 1))


def export(classifier: Classifier, to: str, path: Path, *, overwrite: bool) -> None:
    writers = {"onnx": _write_onnx, "wsinfer": _write_wsinfer}
    if to.lower() not in writers:
        raise TissuefitError(f"--to {to} is not a format. Choose {' or '.join(writers)}.")
    if not (isinstance(classifier.head, LinearHead) and isinstance(classifier.extractor, Compiled)):
        raise TissuefitError(
            f"{path}: {classifier.method} with {classifier.choice} is not one network. Fit an "
            "encoder with ridge, pdbl, lr or lda, or fine-tune one."
        )
    if classifier.colours.stain:
        raise TissuefitError(
            f"{path}: the model normalises each slide's stain, which a graph that sees one patch "
            "cannot do. Fit it again without --stain."
        )
    with warnings.catch_warnings(action="ignore"):  # The exporters' remarks on their own workings.
        writers[to.lower()](classifier, path, overwrite)


def _write_wsinfer(classifier: Classifier, folder: Path, overwrite: bool) -> None:
    side, height = classifier.extractor.patch_size
    if side != height or classifier.mpp is None:
        raise TissuefitError(
            f"{folder}: WSInfer needs square patches of a known scale. Fit the model again with "
            "--mpp and --patch-size."
        )
    if torch.__version__ >= "2.16":
        raise TissuefitError(
            f"{folder}: WSInfer loads TorchScript, which PyTorch {torch.__version__} no longer "
            f'has. {_IN_CHECKOUT} pip install ".[wsinfer]"'
        )
    for name in (_CONFIG, _TORCHSCRIPT):
        check_writable(folder / name, overwrite=overwrite)
    config = {
        "spec_version": "1.0",
        "architecture": classifier.describe()["encoder"].replace("timm/", ""),
        "num_classes": len(classifier.classes),
        "class_names": classifier.classes,
        "patch_size_pixels": side,
        "spacing_um_px": classifier.mpp,
        "transform": [{"name": "Resize", "arguments": {"size": side}}, {"name": "ToTensor"}],
    }
    network, jit = _FromTensors(classifier), vars(torch)["jit"]
    with explained(f"{folder}: the encoder cannot be traced", "Choose another.", RuntimeError):
        traced = jit.trace(network, torch.rand(2, 3, side, side), check_trace=False)
    with staged(folder) as scratch:
        (scratch / _TORCHSCRIPT).write_bytes(traced.save_to_buffer())
        write_json(scratch / _CONFIG, config)


def _write_onnx(classifier: Classifier, path: Path, overwrite: bool) -> None:
    if not find_spec("onnxscript"):
        raise TissuefitError(
            f'{path}: ONNX needs the onnx extra. {_IN_CHECKOUT} pip install ".[onnx]"'
        )
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    check_writable(path, overwrite=overwrite)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    network, (width, height) = _Probabilities(classifier), classifier.extractor.patch_size
    with explained(f"{path}: the encoder cannot be exported", "Choose another.", RuntimeError):
        program = torch.onnx.export(
            network,
            (torch.zeros(2, height, width, 3, dtype=torch.uint8),),
            input_names=["patches"],
            output_names=["probabilities"],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # Its stack traces name this computer's folders.
    program.model.metadata_props.update(
        class_names=json.dumps(classifier.classes),
        mpp=json.dumps(classifier.mpp),
        tissuefit_model=classifier.id,
    )
    with staged_file(path, overwrite=overwrite) as scratch:
        program.save(scratch)
