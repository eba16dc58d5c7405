"""Maps a slide with TIAToolbox's ResNet50. Runs in TIAToolbox's own environment.

Usage: python tiatoolbox_run.py SLIDE RESULTS STRIDE
"""

import sys
from pathlib import Path

import torch
from tiatoolbox.models import IOPatchPredictorConfig, PatchPredictor
from tiatoolbox.models.architecture.vanilla import CNNModel


def scaled(patch):
    return (torch.as_tensor(patch).float() - 128) / 128


if __name__ == "__main__":
    slide, results, stride = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    model = CNNModel("resnet50", num_classes=6)
    model.preproc_func = scaled
    windows = IOPatchPredictorConfig(
        input_resolutions=[{"units": "mpp", "resolution": 0.5}],
        patch_input_shape=(224, 224),
        stride_shape=(stride, stride),
    )
    PatchPredictor(model, batch_size=32, num_workers=1).run(
        [slide],
        ioconfig=windows,
        patch_mode=False,
        save_dir=results,
        output_type="zarr",
        auto_get_mask=False,
    )
