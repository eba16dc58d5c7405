"""The classifiers that a user can name, and their settings: ``svm:kernel=rbf,C=5``."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError, explain_errors

_Positive = Annotated[float, Meta(gt=0, le=1e12)]
_Count = Annotated[int, Meta(ge=1, le=100_000)]


class ClassifierSpec(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A kind of classifier with its settings. Its name is that of its class, in lower case."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def __str__(self) -> str:
        settings = msgspec.to_builtins(self).items()
        listed = ",".join(f"{key}={str(value).removesuffix('.0')}" for key, value in settings)
        return f"{self.name}:{listed}" if listed else self.name


class Ridge(ClassifierSpec, frozen=True):
    alpha: _Positive | None = None


class PDBL(ClassifierSpec, frozen=True):
    components: _Count | None = None
    alpha: _Positive = 0.001


class RF(ClassifierSpec, frozen=True):
    trees: Annotated[int, Meta(ge=1, le=10_000)] = 500
    depth: _Count | None = None


class SVM(ClassifierSpec, frozen=True):
    kernel: Literal["linear", "rbf", "sigmoid"] = "linear"
    c: _Positive = 1.0
    gamma: _Positive | None = None


class LR(ClassifierSpec, frozen=True):
    c: _Positive = 1.0


class LDA(ClassifierSpec, frozen=True):
    pass


class KNN(ClassifierSpec, frozen=True):
    k: _Count = 5


class CART(ClassifierSpec, frozen=True):
    depth: _Count | None = None


class NB(ClassifierSpec, frozen=True):
    pass


class Network(ClassifierSpec, frozen=True):
    """The last layer of a network that was trained."""


CLASSIFIERS = {kind.__name__.lower(): kind for kind in ClassifierSpec.__subclasses__()}
#: Those that depend only on the classes' means and scatter, and so can take in more data later.
MERGEABLE = (Ridge, PDBL, LDA)


def parse_classifier(text: str) -> ClassifierSpec:
    name, _, listed = "".join(text.lower().split()).partition(":")
    if name not in CLASSIFIERS:
        raise TissuefitError(
            f"{argument('classifier', text)} is not a classifier. Choose from "
            f"{', '.join(CLASSIFIERS)}."
        )
    kind = CLASSIFIERS[name]
    settings: dict[str, Any] = dict(part.partition("=")[::2] for part in listed.split(",") if part)
    known = ", ".join(kind.__struct_fields__) or "none"
    remedy = f"Write settings as in svm:kernel=rbf,C=5. Those of {name} are: {known}."
    with explain_errors(
        f"{argument('classifier', text)} has a wrong setting", remedy, msgspec.ValidationError
    ):
        return msgspec.convert(settings, kind, strict=False)
