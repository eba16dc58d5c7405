import numpy as np
import pytest
from hypothesis import settings

import tissuefit
from benchmarks.mosaic import write_slide
from tests.helpers import tissue, write_classes, write_encoder
from tissuefit.model import synthetic

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

SLOWEST_FILES = [
    "test_real_data.py",
    "test_commands.py",
    "test_docs.py",
    "test_browser_study.py",
    "test_dense.py",
    "test_contract.py",
]


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that neither process is left with one at the end."""
    items.sort(key=lambda item: [*SLOWEST_FILES, item.path.name].index(item.path.name))


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory, worker_id):
    """The processes of one run share it, so that each encoder is compiled once."""
    own = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "TISSUEFIT_CACHE", str((own if worker_id == "master" else own.parent) / "cache")
        )
        yield


@pytest.fixture(scope="module")
def few_synthetic_patches():
    """Spares most of a small fit's time. They shape the patch classifier, but no dense head."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(synthetic, "MIXTURES", 30)
        patch.setattr(synthetic, "VARIATIONS", 20)
        yield


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoder") / "resnet", "resnet18")


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoder") / "vit", "vit_small_patch16_224")


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("train"))


@pytest.fixture(scope="session")
def unseen(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("unseen"), count=5, seed=100)


@pytest.fixture(scope="session")
def model(train, tiny_resnet):
    return tissuefit.fit(train, encoder=tiny_resnet, levels=[56], mpp=0.5, device="cpu")


@pytest.fixture(scope="session")
def model_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.tfit"
    model.save(path)
    return path


@pytest.fixture(scope="session")
def picture():
    """Glass, with 500 x 600 pixels of blue beside 300 x 600 of pink, off the patch grid."""
    pixels = np.full((1100, 1300, 3), 240, np.uint8)
    pixels[270:870, 250:750] = tissue("blue", 600, 500)
    pixels[270:870, 750:1050] = tissue("pink", 600, 300)
    return pixels


@pytest.fixture(scope="session")
def slide(picture, tmp_path_factory):
    return write_slide(tmp_path_factory.mktemp("slides") / "two.tif", picture, 0.5, 2, "zlib")
