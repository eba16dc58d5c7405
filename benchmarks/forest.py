"""The baseline for maps: a random forest on multiscale filters, as in QuPath's pixel classifier."""

import cv2
import numpy as np
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

MPP, TRAINING_PIXELS = 2.0, 100_000


def filtered(section, data):
    """Smoothed colour, gradient and Hessian eigenvalues, at scales from 2 to 32 microns."""
    scale = data.mpp / MPP
    small = cv2.resize(section.pixels(), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return multiscale_basic_features(small, sigma_min=1, sigma_max=16, channel_axis=-1)


def resized(mask, like):
    return cv2.resize(mask, like.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def forest_maps(data):
    """A map of each test section, from the masks of the training sections."""
    rng, rows, labels = np.random.default_rng(0), [], []
    for section in data.train:
        features = filtered(section, data)
        truth = resized(section.truth(), features)
        places = rng.choice(
            np.argwhere(truth < len(data.classes)), TRAINING_PIXELS // len(data.train)
        )
        rows.append(features[*places.T])
        labels.append(truth[*places.T])
    forest = RandomForestClassifier(50, min_samples_leaf=10, n_jobs=-1, random_state=0)
    forest.fit(np.vstack(rows), np.concatenate(labels))
    for section in data.test:
        features = filtered(section, data)
        found = forest.predict(features.reshape(-1, features.shape[2]))
        yield resized(found.reshape(features.shape[:2]), section.truth())
