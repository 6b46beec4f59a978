"""Image registration: whether two photos show the same scene, and the transform between them.

Each photo is downscaled to a thumbnail, which suppresses defocus and motion blur. Patches of one
thumbnail are matched to the most similar patches of the other. If the scene is the same, many
matches fit one similarity transform, which RANSAC finds. Different scenes give few inliers.

A position is a complex number x + iy, measured from the photo's centre in
units of its longer side. A transform maps z to `z * factor + shift`.
"""

import io
import math
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, normalize, pad

#: A thumbnail's longer side, in pixels.
THUMBNAIL_SIDE = 112
#: The minimum length of a thumbnail's shorter side, in pixels.
MIN_THUMBNAIL_SIDE = 40
#: The JPEG quality of a thumbnail.
THUMBNAIL_QUALITY = 85
#: The percentile of a thumbnail's values that is brought to `BRIGHT_LEVEL`.
BRIGHT_PERCENTILE = 70
#: The level, out of 255, to which a thumbnail's `BRIGHT_PERCENTILE` is brightened or darkened.
BRIGHT_LEVEL = 160
#: The scales at which patches are described, so that they still match after a zoom.
SCALES = (1.0, 0.78, 0.6)
#: The side of a cell, in pixels. Each cell is described by its edges and its colour.
CELL_PIXELS = 4
#: The side of a patch, in cells.
PATCH_CELLS = 3
#: The number of gradient directions in a cell.
ORIENTATION_BINS = 8
#: The weight of colour, relative to edges, in a patch's descriptor.
COLOUR_WEIGHT = 1.2
#: A cell's colour is divided by its grey level plus this offset.
GREY_OFFSET = 40
#: Edges weaker than about this many grey levels per pixel count for little.
GRADIENT_OFFSET = 2.0
#: A match is an inlier if its residual is below this fraction of the photo's longer side. The
#: threshold allows for subject motion.
INLIER_THRESHOLD = 0.07
#: A match is weighted by the cosine similarity of its two patches to this power, so that chance
#: matches count for little.
COSINE_POWER = 4
#: The largest factor by which the camera may zoom in or out.
MAX_ZOOM = 2.0
#: The largest angle by which the camera may rotate.
MAX_ROTATION_DEGREES = 25
#: The number of random pairs of matches that RANSAC draws. Each pair gives one hypothesis.
RANSAC_ITERATIONS = 400
#: The number of levels for each colour channel in a colour histogram.
HISTOGRAM_LEVELS = 5


class SimilarityTransform(NamedTuple):
    """The transform from one photo to another. Call it to map positions between them.

    Attributes:
        similarity: The fraction of query patches that are inliers, weighted by cosine similarity.
        factor: The zoom and the rotation, as a complex number.
        shift: The translation, as a complex number.

    Examples:
        >>> transform = SimilarityTransform(similarity=0.5, factor=2, shift=0.25j)
        >>> transform(np.array([0.125])).tolist()
        [(0.25+0.25j)]
    """

    similarity: float
    factor: complex = 1
    shift: complex = 0

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        return positions * self.factor + self.shift

    def invert(self) -> "SimilarityTransform":
        """Return the transform from the second photo back to the first."""
        return SimilarityTransform(self.similarity, 1 / self.factor, -self.shift / self.factor)


class Patches(NamedTuple):
    """The patches of a thumbnail at all `SCALES`.

    Attributes:
        positions: (patches,) their centres.
        descriptors: (patches, size) their descriptors, as unit vectors.
        query_indices: The indices of the patches that are searched for in another photo.
    """

    positions: np.ndarray
    descriptors: Tensor
    query_indices: np.ndarray


def encode_thumbnail(image: Image.Image) -> bytes:
    """Return a brightness-normalised thumbnail of `image`, encoded as JPEG."""
    width, height = (
        max(MIN_THUMBNAIL_SIDE, round(side * THUMBNAIL_SIDE / max(image.size)))
        for side in image.size
    )
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2))
    gain = BRIGHT_LEVEL / max(1, np.percentile(pixels, BRIGHT_PERCENTILE))
    thumbnail = Image.fromarray((pixels * gain).clip(0, 255).astype(np.uint8))
    buffer = io.BytesIO()
    thumbnail.save(buffer, "JPEG", quality=THUMBNAIL_QUALITY)
    return buffer.getvalue()


def decode_thumbnail(thumbnail: bytes) -> np.ndarray:
    """Decode a thumbnail to (height, width, 3) RGB."""
    return np.array(Image.open(io.BytesIO(thumbnail), formats=["JPEG"]))


def compute_colour_histogram(thumbnail: bytes) -> np.ndarray:
    """Return the square root of a thumbnail's colour histogram, which is a unit vector.

    Histograms are a fast filter for candidate matches, which `estimate_transform` verifies.
    """
    levels = decode_thumbnail(thumbnail).reshape(-1, 3).astype(int) * HISTOGRAM_LEVELS // 256
    counts = np.bincount(levels @ HISTOGRAM_LEVELS ** np.arange(3), minlength=HISTOGRAM_LEVELS**3)
    return np.sqrt(counts / counts.sum(), dtype=np.float32)


def extract_patches(thumbnail: bytes) -> Patches:
    """Describe the patches of a thumbnail, for `estimate_transform`."""
    image = torch.from_numpy(decode_thumbnail(thumbnail)).permute(2, 0, 1)[None].float()
    grids = [
        _compute_patch_grid(interpolate(image, scale_factor=scale, mode="bilinear", antialias=True))
        for scale in SCALES
    ]
    # The query patches are every second patch in each direction, at full scale.
    full_scale_positions, _ = grids[0]
    indices = np.arange(full_scale_positions.size).reshape(full_scale_positions.shape)
    return Patches(
        positions=np.concatenate([positions.ravel() for positions, _ in grids]),
        descriptors=torch.cat([descriptors for _, descriptors in grids]),
        query_indices=indices[::2, ::2].ravel(),
    )


def estimate_transform(
    first: Patches, second: Patches, sufficient_similarity: float = 1.0
) -> SimilarityTransform:
    """Estimate the transform from the first photo to the second.

    Patches are matched in both directions, and the direction with the higher similarity is used.

    Args:
        first: The patches of the first photo.
        second: The patches of the second photo.
        sufficient_similarity: From 0 to 1. If matching `first` in `second` reaches this
            similarity, the reverse direction is skipped.
    """
    forward = _estimate_one_way(first, second)
    if forward.similarity >= sufficient_similarity:
        return forward
    return max(
        forward,
        _estimate_one_way(second, first).invert(),
        key=lambda transform: transform.similarity,
    )


def _compute_patch_grid(image: Tensor) -> tuple[np.ndarray, Tensor]:
    """Return the (rows, columns) positions and (rows · columns, size) descriptors at one scale.

    `image` is a (1, 3, height, width) thumbnail. A patch's position is its centre, as x + iy. Its
    descriptor is a unit vector of the edge directions and the colours in its cells.
    """
    grey = pad(image.mean(1, keepdim=True), (1, 1, 1, 1), "replicate")
    gradient_x = (grey[..., 1:-1, 2:] - grey[..., 1:-1, :-2]) / 2
    gradient_y = (grey[..., 2:, 1:-1] - grey[..., :-2, 1:-1]) / 2
    angles = torch.arange(ORIENTATION_BINS).view(-1, 1, 1) * 2 * math.pi / ORIENTATION_BINS
    # One channel for each direction, which holds the positive part of the directional derivative.
    edges = (gradient_x * angles.cos() + gradient_y * angles.sin()).relu()
    channels = torch.cat([edges, image], 1)
    cells = avg_pool2d(
        channels, CELL_PIXELS + 2, stride=CELL_PIXELS, padding=1, count_include_pad=False
    )[0]
    edges, colours = cells.split([ORIENTATION_BINS, 3])

    def group_by_patch(maps: Tensor) -> Tensor:
        windows = maps.unfold(1, PATCH_CELLS, 1).unfold(2, PATCH_CELLS, 1)
        return windows.permute(1, 2, 0, 3, 4).flatten(2).flatten(0, 1)

    edge_features = group_by_patch((edges + GRADIENT_OFFSET).sqrt())
    edge_features = normalize(edge_features - edge_features.mean(1, keepdim=True))
    colour_features = group_by_patch((colours - colours.mean(0)) / (colours.mean(0) + GREY_OFFSET))
    descriptors = normalize(torch.cat([edge_features, COLOUR_WEIGHT * colour_features], 1))

    height, width = image.shape[2:]
    y, x = (
        CELL_PIXELS * (np.arange(count - PATCH_CELLS + 1) + PATCH_CELLS / 2)
        for count in cells.shape[1:]
    )
    positions = (x - width / 2 + 1j * (y[:, None] - height / 2)) / max(width, height)
    return positions.astype(np.complex64), descriptors


def _estimate_one_way(first: Patches, second: Patches) -> SimilarityTransform:
    """Match the query patches of `first` in `second`, and fit a transform by RANSAC.

    `source_points` holds the query patches' positions in the first photo, and `target_points` the
    positions of their best matches in the second, both as x + iy.
    """
    cosines = (first.descriptors[first.query_indices] @ second.descriptors.T).numpy()
    source_points = first.positions[first.query_indices]
    target_points = second.positions[cosines.argmax(1)]

    # Two distinct matches determine a transform.
    first_indices, second_indices = np.random.default_rng(0).integers(
        len(source_points), size=(2, RANSAC_ITERATIONS)
    )
    is_distinct = first_indices != second_indices
    first_indices = first_indices[is_distinct]
    second_indices = second_indices[is_distinct]
    factor = (target_points[first_indices] - target_points[second_indices]) / (
        source_points[first_indices] - source_points[second_indices]
    )
    zoom = np.abs(factor)
    rotation_degrees = np.abs(np.angle(factor, deg=True))
    is_valid = (zoom > 1 / MAX_ZOOM) & (zoom < MAX_ZOOM) & (rotation_degrees < MAX_ROTATION_DEGREES)
    if not is_valid.any():
        return SimilarityTransform(0.0)
    factor = factor[is_valid, None]
    first_indices = first_indices[is_valid, None]
    # (hypotheses, queries): whether the match's residual is below `INLIER_THRESHOLD`.
    is_inlier = (
        np.abs(
            (source_points - source_points[first_indices]) * factor
            + target_points[first_indices]
            - target_points
        )
        < INLIER_THRESHOLD
    )
    inliers = is_inlier[is_inlier.sum(1).argmax()]
    similarity = float(np.mean(inliers * cosines.max(1) ** COSINE_POWER))

    # Refit the transform to the inliers by least squares.
    source_points = source_points[inliers]
    target_points = target_points[inliers]
    centred = source_points - source_points.mean()
    fitted_factor = complex(np.vdot(centred, target_points) / np.vdot(centred, centred))
    return SimilarityTransform(
        similarity,
        fitted_factor,
        complex(target_points.mean() - fitted_factor * source_points.mean()),
    )
