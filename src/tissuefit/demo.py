"""A first run on a real section: scikit-image's colonic glands, stained for FHL2 with DAB."""

from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import skimage.data
from PIL import Image

from tissuefit.api import fit
from tissuefit.common.outputs import check_writable, staged_file, write_csv
from tissuefit.common.types import PathLike
from tissuefit.mapping.tissue_map import check_map_folder

_PATCH = 32
_STRIDE = 16
#: Model-labelled boxes (left, top, right, bottom). No pathologist has checked them.
_REGIONS = {
    "epithelium": [
        (20, 60, 84, 124),
        (370, 30, 434, 94),
        (56, 340, 120, 404),
        (290, 350, 338, 414),
    ],
    "stroma": [
        (170, 280, 250, 328),
        (470, 40, 502, 200),
        (170, 400, 234, 464),
        (400, 330, 480, 378),
    ],
    "lumen": [(0, 310, 32, 390), (12, 330, 44, 394), (0, 410, 32, 506)],
}


def run_demo(folder: PathLike, *, overwrite: bool = False) -> dict[str, dict[str, Any]]:
    """Write colon.png, patches/, demo.tfit and maps/ into a folder. Returns the map's summary."""
    folder = Path(folder)
    image = Image.fromarray(skimage.data.immunohistochemistry())
    patches = {
        Path(name, f"x{x}_y{y}.png"): image.crop((x, y, x + _PATCH, y + _PATCH))
        for name, boxes in _REGIONS.items()
        for left, top, right, bottom in boxes
        for x, y in product(
            range(left, right - _PATCH + 1, _STRIDE), range(top, bottom - _PATCH + 1, _STRIDE)
        )
    }
    pictures = {folder / "colon.png": image} | {
        folder / "patches" / name: patch for name, patch in patches.items()
    }
    for path in (folder / "demo.tfit", *pictures):
        check_writable(path, overwrite=overwrite)
    check_map_folder(folder / "maps" / "colon", overwrite=overwrite)

    # Fitting may fail to download weights, so nothing is kept until it has succeeded.
    with TemporaryDirectory() as scratch:
        for name, patch in patches.items():
            (scratch / name).parent.mkdir(exist_ok=True)
            patch.save(scratch / name)
        rows = ([name, name.parent.name, "colon"] for name in patches)
        write_csv(table := Path(scratch, "patches.csv"), ["path", "label", "group"], rows)
        model = fit(table)
    model.save(folder / "demo.tfit", overwrite=overwrite)
    for path, picture in pictures.items():
        with staged_file(path, overwrite=overwrite) as file:
            picture.save(file)
    return model.map_all(folder / "colon.png", folder / "maps", overwrite=overwrite)
