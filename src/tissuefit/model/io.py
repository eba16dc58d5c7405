"""The .tfit file: a zip of a JSON manifest and safetensors. docs/model-file.md gives the format."""

import hashlib
import zipfile
import zlib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import safetensors.numpy
from msgspec import Meta, Struct

from tissuefit.common.errors import TissuefitError, explain_errors
from tissuefit.common.inputs import existing_path
from tissuefit.common.outputs import staged_file
from tissuefit.common.types import PathLike, Pixels
from tissuefit.common.version import VERSION
from tissuefit.features.encoder import EncoderExtractor
from tissuefit.features.ensemble import EnsembleExtractor
from tissuefit.features.extractor import Extractor
from tissuefit.features.handcrafted import HandcraftedExtractor
from tissuefit.features.methods import method_named
from tissuefit.features.recipe import PatchSide, Pooling, Recipe
from tissuefit.features.tiles import TILE
from tissuefit.heads.empty_space import SpaceCounts
from tissuefit.heads.linear import Head, LinearHead
from tissuefit.heads.nonlinear import ArrayHead, Arrays, HeadKind
from tissuefit.heads.ood import OODDetector
from tissuefit.heads.sufficient_statistics import SufficientStatistics
from tissuefit.model.classifier import Classifier
from tissuefit.model.colour_policy import ColourPolicy
from tissuefit.model.dense_head import DenseHead
from tissuefit.model.estimates import AccuracyEstimate
from tissuefit.model.provenance import HASH_BYTES, TrainingProvenance
from tissuefit.model.statistics import TrainingStatistics
from tissuefit.slides.scale import PLAUSIBLE_MPP
from tissuefit.training.settings import History

FORMAT_VERSION = 4

_MANIFEST = "manifest.json"
_HEAD = "head.safetensors"
_AREA_HEAD = "area_head.safetensors"
_TRAINING = "training.safetensors"
_INT8_RANGES = "int8.safetensors"
_STATISTICS = "summary.safetensors"
_OOD_DETECTOR = "familiarity.safetensors"
_ENCODER = "encoder.safetensors"
_DENSE = "dense/"
_DECODER, _SPACES = _DENSE + "decoder.safetensors", _DENSE + "spaces.safetensors"
_MAX_BYTES = {_MANIFEST: 1 << 20, _ENCODER: 8 << 30}
_MAX_OTHER_BYTES = 1 << 30
_MAX_EXPANSION = 100
_MAX_MEMBERS = 8
_Byte = Annotated[int, Meta(ge=0, le=255)]


class _Header(Struct):
    format: Literal["tissuefit"]
    version: Annotated[int, Meta(ge=1)]


class _Class(Struct):
    name: Annotated[str, Meta(min_length=1)]
    images: int
    #: The colour that the labelled data specified for this class, if any.
    color: tuple[_Byte, _Byte, _Byte] | None = None


class _Dense(Struct):
    features: Recipe
    step: Annotated[float, Meta(ge=1, le=100)]


class _Member(Struct):
    features: Recipe
    pooling: Pooling


class _Manifest(_Header):
    written_by: str
    method: str
    classes: Annotated[list[_Class], Meta(min_length=2, max_length=255)]
    mpp: Annotated[float, Meta(ge=PLAUSIBLE_MPP[0], le=PLAUSIBLE_MPP[1])] | None
    features: Recipe | None
    #: The head's inverse temperature.
    sharpness: Annotated[float, Meta(gt=0)]
    all_grouped: bool
    colours: ColourPolicy = ColourPolicy()
    classifier: str | None = None
    head: HeadKind | Literal["linear"] = "linear"
    #: The patch size, if the model has handcrafted features. ``features`` is then None.
    handcrafted: tuple[PatchSide, PatchSide] | None = None
    training: History | None = None
    augmented: bool = False
    #: The encoders, if the model is an ensemble. ``features`` is then None.
    ensemble: Annotated[list[_Member], Meta(max_length=_MAX_MEMBERS)] = []
    expected: AccuracyEstimate | None = None
    dense: _Dense | None = None
    has_full_id: bool = False

    def weights_folder(self, recipe: Recipe) -> str:
        """The archive's folder for an encoder's bundled weights. Two encoders may share one."""
        weights = [member.features.encoder.weights for member in self.ensemble]
        wanted = recipe.encoder.weights
        if self.features and self.features.encoder.weights == wanted:
            return ""
        return f"{weights.index(wanted)}/" if wanted in weights else _DENSE


def save(
    classifier: Classifier, path: PathLike, *, bundle: bool, summary: bool, overwrite: bool
) -> None:
    """Write a model. ``bundle`` adds the encoders' weights, and ``summary`` its statistics."""
    extractor, head, provenance = classifier.extractor, classifier.head, classifier.trained_on
    dense, is_ensemble = classifier.dense, bool(extractor.poolings)
    # Each encoder of an ensemble has a folder in the archive. A single encoder uses the top level.
    encoders = {f"{n}/" if is_ensemble else "": e for n, e in enumerate(extractor.encoders)}
    manifest = _manifest_of(classifier)
    hashes = {"images": provenance.images, "groups": provenance.groups, "slides": provenance.slides}
    arrays: dict[str, Arrays] = {
        _HEAD: _arrays_of(head),
        _AREA_HEAD: _arrays_of(classifier.area_head),
        _TRAINING: {"salt": np.frombuffer(provenance.salt, np.uint8)}
        | {k: _hash_rows(v) for k, v in hashes.items()},
        **{folder + _INT8_RANGES: encoder.int8_ranges for folder, encoder in encoders.items()},
    }
    if classifier.ood_detector:
        arrays[_OOD_DETECTOR] = vars(classifier.ood_detector)
    if classifier.statistics and summary:
        parts = classifier.statistics._asdict().items()
        arrays[_STATISTICS] = {
            f"{part}.{k}": v for part, statistics in parts for k, v in vars(statistics).items()
        }
    if dense:
        arrays |= _dense_arrays(dense, summary=summary)
        encoders.setdefault(manifest.weights_folder(dense.extractor.recipe), dense.extractor)
    members = {_MANIFEST: msgspec.json.format(msgspec.json.encode(manifest))} | {
        name: safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in member.items()})
        for name, member in arrays.items()
    }
    for folder, encoder in encoders.items():
        if bundle or encoder.bundled:
            members[folder + _ENCODER] = encoder.weights()
    for name, content in members.items():
        if len(content) > (limit := _MAX_BYTES.get(name, _MAX_OTHER_BYTES)):
            raise TissuefitError(
                f"{path}: its {name} would be over the limit of {limit >> 20} MiB. Choose a "
                "smaller classifier, such as one with fewer trees."
            )
    with (
        staged_file(Path(path), overwrite=overwrite) as scratch,
        zipfile.ZipFile(scratch, "w") as archive,
    ):
        for name, content in members.items():
            archive.writestr(name, content)


def _manifest_of(classifier: Classifier) -> _Manifest:
    extractor, head, dense = classifier.extractor, classifier.head, classifier.dense
    recipes = [encoder.recipe for encoder in extractor.encoders]
    colours = classifier.stated_colours
    return _Manifest(
        format="tissuefit",
        version=FORMAT_VERSION,
        written_by=f"tissuefit {VERSION}",
        method=classifier.method,
        classes=[_Class(name, n, colours.get(name)) for name, n in classifier.counts.items()],
        mpp=classifier.mpp,
        features=recipes[0] if recipes and not extractor.poolings else None,
        sharpness=head.inverse_temperature,
        all_grouped=classifier.trained_on.all_grouped,
        colours=classifier.colours,
        classifier=classifier.classifier_spec,
        head=head.kind if isinstance(head, ArrayHead) else "linear",
        handcrafted=None if recipes else extractor.patch_size,
        training=classifier.history,
        augmented=classifier.augmented,
        ensemble=list(map(_Member, recipes, extractor.poolings, strict=False)),
        expected=classifier.expected,
        dense=_Dense(dense.extractor.recipe, dense.downsample) if dense else None,
        has_full_id=classifier.has_full_id,
    )


def _dense_arrays(dense: DenseHead, *, summary: bool) -> dict[str, Arrays]:
    arrays: dict[str, Arrays] = {
        _DECODER: dense.arrays,
        _SPACES: vars(dense.spaces),
        _DENSE + _INT8_RANGES: dense.extractor.int8_ranges,
    }
    if dense.ood_detector:
        arrays[_DENSE + _OOD_DETECTOR] = vars(dense.ood_detector)
    if summary and dense.moments is not None:
        arrays[_DENSE + _STATISTICS] = {"moments": dense.moments}
    return arrays


def _arrays_of(head: Head) -> Arrays:
    if isinstance(head, LinearHead):
        return {"weights": head.weights, "bias": head.bias}
    assert isinstance(head, ArrayHead)
    return head.arrays


def is_model_file(path: Path) -> bool:
    return path.suffix.lower() == ".tfit" or zipfile.is_zipfile(path)


def load(path: PathLike) -> Classifier:
    """Read a model of any version up to ``FORMAT_VERSION``, and check that its parts agree."""
    damage = (OSError, ValueError, LookupError, RuntimeError, EOFError, TypeError, zlib.error)
    with (
        explain_errors(
            f"{path}: is damaged, or is not a tissuefit model",
            "Copy it again, or fit it again.",
            *damage,
            zipfile.BadZipFile,
            msgspec.MsgspecError,
            safetensors.SafetensorError,
        ),
        zipfile.ZipFile(existing_path(path)) as archive,
    ):
        text = _read_member(archive, _MANIFEST)
        version = msgspec.json.decode(text, type=_Header).version
        if version > FORMAT_VERSION:
            raise TissuefitError(
                f"{path}: is a version {version} model, and tissuefit {VERSION} reads up to "
                f"version {FORMAT_VERSION}. Upgrade tissuefit."
            )
        return _read_classifier(archive, msgspec.json.decode(text, type=_Manifest))


def _read_classifier(archive: zipfile.ZipFile, manifest: _Manifest) -> Classifier:
    counts = {entry.name: entry.images for entry in manifest.classes}
    head: Head
    if manifest.head == "linear":
        head = _linear_head(_read_arrays(archive, _HEAD), len(counts), manifest.sharpness)
    else:
        head = ArrayHead(
            manifest.head, _read_arrays(archive, _HEAD), len(counts), manifest.sharpness
        )
        head.check()
    area_head = _linear_head(_read_arrays(archive, _AREA_HEAD), len(counts), 1.0)
    if area_head.width != head.width:
        raise ValueError("its two heads take different features")
    training_hashes = _read_arrays(archive, _TRAINING)
    images, groups, slides = (
        frozenset(map(bytes, training_hashes.get(name, ())))
        for name in ("images", "groups", "slides")
    )
    return Classifier(
        manifest.method,
        manifest.classifier or method_named(manifest.method).classifier,
        counts,
        manifest.mpp,
        _read_extractor(archive, manifest),
        head,
        area_head,
        TrainingProvenance(
            training_hashes["salt"].tobytes(), images, groups, slides, manifest.all_grouped
        ),
        manifest.colours,
        manifest.augmented,
        _read_statistics(archive, len(counts), head.width)
        if _STATISTICS in archive.namelist()
        else None,
        manifest.training,
        _read_ood_detector(archive, _OOD_DETECTOR, head.width),
        manifest.expected,
        stated_colours={entry.name: entry.color for entry in manifest.classes if entry.color},
        dense=_read_dense_head(archive, manifest, manifest.dense) if manifest.dense else None,
        has_full_id=manifest.has_full_id,
    )


def _read_dense_head(archive: zipfile.ZipFile, manifest: _Manifest, dense: _Dense) -> DenseHead:
    arrays, spaces = _read_arrays(archive, _DECODER), SpaceCounts(**_read_arrays(archive, _SPACES))
    classes, (_, width) = len(manifest.classes), arrays["project.weight"].shape
    outputs, last_width, _, _ = arrays["classify.weight"].shape
    if outputs != classes + 1 or any(
        counts.shape != (classes,) for counts in vars(spaces).values()
    ):
        raise ValueError("its dense head does not match its classes")
    if dense.features.patch_size != (TILE, TILE):
        raise ValueError("its dense head takes tiles of another size")
    moments = None
    if _DENSE + _STATISTICS in archive.namelist():
        moments = _read_arrays(archive, _DENSE + _STATISTICS)["moments"]
        if moments.shape != (last_width + width + 1,) * 2:
            raise ValueError("its summary does not match its dense head")
    encoder = _read_encoder(
        archive, dense.features, _DENSE, manifest.weights_folder(dense.features)
    )
    ood_detector = _read_ood_detector(archive, _DENSE + _OOD_DETECTOR, width)
    return DenseHead(encoder, dense.step, arrays, spaces, ood_detector, moments)


def _read_ood_detector(archive: zipfile.ZipFile, name: str, width: int) -> OODDetector | None:
    if name not in archive.namelist():
        return None
    detector = OODDetector(**_read_arrays(archive, name))
    shapes_match = (
        detector.mean.shape == detector.scale.shape == detector.axes.shape[:-1] == (width,)
    )
    if not shapes_match or detector.scale.min() <= 0:
        raise ValueError("its familiar features do not match its head")
    return detector


def _linear_head(arrays: Arrays, classes: int, inverse_temperature: float) -> LinearHead:
    if (arrays["weights"].shape[1:], arrays["bias"].shape) != ((classes,), (classes,)):
        raise ValueError("its head does not match its classes")
    return LinearHead(arrays["weights"], arrays["bias"], inverse_temperature)


def _read_extractor(archive: zipfile.ZipFile, manifest: _Manifest) -> Extractor:
    if parts := manifest.ensemble:
        members = [_read_encoder(archive, part.features, f"{n}/") for n, part in enumerate(parts)]
        if len({member.patch_size for member in members}) > 1:
            raise ValueError("its encoders take different patches")
        return EnsembleExtractor(members, [part.pooling for part in parts])
    if manifest.features:
        return _read_encoder(archive, manifest.features, "")
    if manifest.handcrafted is None:
        raise ValueError("it names no features")
    return HandcraftedExtractor(manifest.handcrafted)


def _read_encoder(
    archive: zipfile.ZipFile, recipe: Recipe, folder: str, weights_folder: str | None = None
) -> EncoderExtractor:
    origin, bundled = recipe.encoder.weights, None
    name = (folder if weights_folder is None else weights_folder) + _ENCODER
    if origin.source == "local" or name in archive.namelist():
        bundled = _read_member(archive, name)
        # torchvision's hash is that of its original file, and the bundle holds a converted copy.
        if origin.source != "torchvision" and hashlib.sha256(bundled).hexdigest() != origin.sha256:
            raise ValueError("its weights do not match their hash")
    return EncoderExtractor(recipe, _read_arrays(archive, folder + _INT8_RANGES), bundled)


def _read_statistics(archive: zipfile.ZipFile, classes: int, width: int) -> TrainingStatistics:
    arrays = _read_arrays(archive, _STATISTICS)

    def summary(part: str, shape: tuple[int, int]) -> SufficientStatistics:
        counts, means, factor = (arrays[f"{part}.{name}"] for name in ("counts", "means", "factor"))
        shapes_match = means.shape == (*counts.shape, *factor.shape[1:]) == shape
        if not shapes_match or counts.min() < 1 or len(factor) > counts.sum() - len(counts):
            raise ValueError("its summary does not match its head")
        return SufficientStatistics(counts, means, factor)

    return TrainingStatistics(
        summary("images", (classes, width)), summary("mixtures", (1, width + classes))
    )


def _read_arrays(archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
    arrays = safetensors.numpy.load(_read_member(archive, name))
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("it holds numbers that are not finite")
    return arrays


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    limit = _MAX_BYTES.get(name, _MAX_OTHER_BYTES)
    member = archive.getinfo(name)
    if member.file_size > limit:
        raise ValueError(f"its {name} is over the limit of {limit >> 20} MiB")
    if member.file_size > max(_MAX_BYTES[_MANIFEST], _MAX_EXPANSION * member.compress_size):
        raise ValueError(f"its {name} expands over {_MAX_EXPANSION} times")
    return archive.read(name)


def _hash_rows(hashes: frozenset[bytes]) -> Pixels:
    """The hashes as rows of bytes. They are sorted, so their order says nothing of file names."""
    return np.frombuffer(b"".join(sorted(hashes)), np.uint8).reshape(-1, HASH_BYTES)
