"""Exporting a patch classifier as one graph, for WSInfer and ONNX Runtime."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError, explain_errors
from tissuefit.common.outputs import check_writable, staged_file, staged_folder, write_json
from tissuefit.heads.linear import LinearHead
from tissuefit.heads.ood import (
    FLATTEN_FROM,
    FLATTEN_POWER,
    LEAST_CONFIDENCE_FACTOR,
    TINY,
    OODDetector,
)
from tissuefit.model.classifier import Classifier

_CONFIG, _TORCHSCRIPT = "config.json", "torchscript_model.pt"
_IN_CHECKOUT = "In the tissuefit checkout:"


class _ConfidenceFactor(nn.Module):
    """``heads.ood.confidence_factor`` in PyTorch. It takes features (N, D) to factors (N, 1)."""

    mean: Tensor
    scale: Tensor
    axes: Tensor
    start: Tensor
    least: Tensor

    def __init__(self, detector: OODDetector) -> None:
        super().__init__()
        # Only buffers move with the module when WSInfer sends it to a GPU.
        for name, values in (
            vars(detector) | {"start": FLATTEN_FROM, "least": LEAST_CONFIDENCE_FACTOR}
        ).items():
            self.register_buffer(name, torch.tensor(values))

    def forward(self, features: Tensor) -> Tensor:
        scaled = (features - self.mean) / self.scale
        residual = scaled - scaled @ self.axes @ self.axes.T
        score = (residual.square().sum(1) / (scaled.square().sum(1) + TINY).sqrt())[:, None]
        factor = (self.start / torch.maximum(score, self.start)) ** FLATTEN_POWER
        return torch.maximum(factor, self.least)


class _Logits(nn.Module):
    """Takes uint8 patches (N, H, W, 3) to logits, whose softmax is what ``predict`` returns."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        head = classifier.head
        assert isinstance(head, LinearHead)

        self.pyramid = classifier.extractor.build()
        self.head = nn.Linear(*head.weights.shape)
        self.head.weight.data = torch.tensor(head.weights.T * head.inverse_temperature)
        self.head.bias.data = torch.tensor(head.bias * head.inverse_temperature)
        self.confidence = classifier.ood_detector and _ConfidenceFactor(classifier.ood_detector)
        self.eval().requires_grad_(False)

    def forward(self, patches: Tensor) -> Tensor:
        features = self.pyramid(patches).mean((1, 2))
        logits: Tensor = self.head(features) * (self.confidence(features) if self.confidence else 1)
        return logits


class _Probabilities(_Logits):
    def forward(self, patches: Tensor) -> Tensor:
        return super().forward(patches).softmax(1)


class _FromTensors(_Logits):
    """Takes WSInfer's input, which is (N, 3, H, W) from 0 to 1."""

    def forward(self, patches: Tensor) -> Tensor:
        return super().forward(255 * patches.permute(0, 2, 3, 1))


def export(classifier: Classifier, to: str, path: Path, *, overwrite: bool) -> None:
    writers = {"onnx": _write_onnx, "wsinfer": _write_wsinfer}
    if to.lower() not in writers:
        raise TissuefitError(
            f"{argument('to', to)} is not a format. Choose {' or '.join(writers)}."
        )
    if not (isinstance(classifier.head, LinearHead) and classifier.extractor.encoders):
        raise TissuefitError(
            f"{path}: {classifier.method} with {classifier.classifier_spec} is not one network. "
            "Fit an encoder with ridge, pdbl, lr or lda, or fine-tune one."
        )
    if classifier.colours.stain:
        raise TissuefitError(
            f"{path}: the model normalises each slide's stain, which a graph that sees one patch "
            f"cannot do. Fit it again without {argument('stain')}."
        )
    with warnings.catch_warnings(action="ignore"):  # The exporters warn about their own internals.
        writers[to.lower()](classifier, path, overwrite)


def _write_wsinfer(classifier: Classifier, folder: Path, overwrite: bool) -> None:
    side, height = classifier.extractor.patch_size
    if side != height or classifier.mpp is None:
        raise TissuefitError(
            f"{folder}: WSInfer needs square patches of a known scale. Fit the model again with "
            f"{argument('mpp')} and {argument('patch_size')}."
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
    with explain_errors(f"{folder}: the encoder cannot be traced", "Choose another.", RuntimeError):
        traced = jit.trace(network, torch.rand(2, 3, side, side), check_trace=False)
    with staged_folder(folder) as scratch:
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
    with explain_errors(f"{path}: the encoder cannot be exported", "Choose another.", RuntimeError):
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
