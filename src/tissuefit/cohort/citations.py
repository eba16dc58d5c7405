"""The publications behind each method and encoder."""

_VIT = "Dosovitskiy et al. An image is worth 16x16 words. ICLR 2021."
#: By a part of the encoder's name in lower case. The first that matches is used.
_ENCODERS = {
    "mahmoodlab/uni": "Chen et al. Towards a general-purpose foundation model for computational "
    "pathology. Nature Medicine 2024.",
    "virchow2": "Zimmermann et al. Virchow2: scaling self-supervised mixed magnification models in "
    "pathology. arXiv 2408.00738.",
    "h-optimus-0": "Saillard et al. H-optimus-0. Bioptimus, 2024.",
    "prov-gigapath": "Xu et al. A whole-slide foundation model for digital pathology from "
    "real-world data. Nature 2024.",
    "phikon-v2": "Filiot et al. Phikon-v2, a large and public feature extractor for biomarker "
    "prediction. arXiv 2409.09173.",
    "owkin/phikon": "Filiot et al. Scaling self-supervised learning for histopathology with masked "
    "image modeling. medRxiv 2023.",
    "kaiko_ai": "kaiko.ai et al. Towards large-scale training of pathology foundation models. "
    "arXiv 2404.15217.",
    "lunit_dino": "Kang et al. Benchmarking self-supervised learning on diverse pathology "
    "datasets. CVPR 2023.",
    "dinov2": "Oquab et al. DINOv2: learning robust visual features without supervision. "
    "TMLR 2024.",
    ".dino": "Caron et al. Emerging properties in self-supervised vision transformers. ICCV 2021.",
    "vit_": _VIT,
    "resnet": "He et al. Deep residual learning for image recognition. CVPR 2016.",
    "efficientnet_b": "Tan and Le. EfficientNet: rethinking model scaling for convolutional neural "
    "networks. ICML 2019.",
    "shufflenet_v2": "Ma et al. ShuffleNet V2: practical guidelines for efficient CNN architecture "
    "design. ECCV 2018.",
    "vgg": "Simonyan and Zisserman. Very deep convolutional networks for large-scale image "
    "recognition. ICLR 2015.",
    "handcrafted": "Haralick et al. Textural features for image classification. IEEE Transactions "
    "on Systems, Man, and Cybernetics 1973.",
}
_PDBL = (
    "Lin et al. PDBL: improving histopathological tissue classification with plug-and-play "
    "pyramidal deep-broad learning. IEEE Transactions on Medical Imaging 2022."
)
_BREAKHIS = (
    "Sharma and Mehra. Conventional machine learning and deep learning approach for "
    "multi-classification of breast cancer histopathology images: a comparative insight. Journal "
    "of Digital Imaging 2020. doi:10.1007/s10278-019-00307-y."
)
_METHODS = {
    "pdbl": _PDBL,
    "handcrafted": _BREAKHIS,
    "transfer": _BREAKHIS,
    "scratch": _BREAKHIS,
    "macenko": "Macenko et al. A method for normalizing histology slides for quantitative "
    "analysis. ISBI 2009.",
    "reinhard": "Reinhard et al. Color transfer between images. IEEE Computer Graphics and "
    "Applications 2001.",
}


def cite_method(*names: str | None) -> list[str]:
    """The references of these methods, classifiers and stain normalisations."""
    return [_METHODS[name] for name in names if name in _METHODS]


def cite_encoder(name: str) -> list[str]:
    """The references of an encoder. For an unknown one, a reminder to add them."""
    for part, reference in _ENCODERS.items():
        if part in name.lower():
            return [reference, _VIT] if "vit_" in name else [reference]
    return [f"Add the reference of the encoder {name}."]
