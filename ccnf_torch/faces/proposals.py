"""Decoding of YuNet's outputs into boxes and points in the photos' pixels.

A view is a network input: a tile, a refinement crop or a whole photo. A proposal is a candidate
face that the network reports in a view.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.devices import download_all
from .boxes import suppress_overlaps
from .faces import Detections
from .tiles import Tile

#: A box within this many view pixels of a crop edge may be truncated.
EDGE_MARGIN = 2
#: The highest-scoring cells that are downloaded at first: this many for each view, and this
#: fraction of all cells. A fixed number needs no wait to count the cells above the threshold.
PEAKS_PER_VIEW = 32
PEAK_FRACTION = 1 / 32


def download_peaks(stacks: Sequence[Tensor], threshold: float) -> list[np.ndarray]:
    """Return the cells above `threshold` in each result of `find_peaks`, in order.

    Each array is (peaks, 17): the view's index, the cell's index, and the cell's 15 values.
    """
    results = []
    for stack, best in zip(
        stacks, download_all(list(map(_select_best_cells, stacks))), strict=True
    ):
        peaks = best.numpy()
        if peaks[:, 2].min() > threshold:  # other cells may be above it too
            peaks = _gather_cells(stack, *(stack[..., 0] > threshold).nonzero().T).numpy(force=True)
        peaks = peaks[peaks[:, 2] > threshold]
        results.append(peaks[np.lexsort((peaks[:, 1], peaks[:, 0]))])
    return results


def _select_best_cells(stack: Tensor) -> Tensor:
    view_count, cell_count, _ = stack.shape
    count = view_count * min(cell_count, PEAKS_PER_VIEW + int(PEAK_FRACTION * cell_count))
    index = stack[..., 0].flatten().topk(count, sorted=False).indices
    return _gather_cells(stack, index // cell_count, index % cell_count)


def _gather_cells(stack: Tensor, view: Tensor, cell: Tensor) -> Tensor:
    return torch.cat([view[:, None], cell[:, None], stack[view, cell]], 1)


class ViewGeometry(NamedTuple):
    """The position and scale of each view within its photo.

    Attributes:
        corner: (views, 2) the top left corner, in photo pixels.
        scale: (views,) photo pixels per view pixel.
        crop_edges: (views, 4) from `Tile.get_crop_edges`.
    """

    photo_index: np.ndarray
    corner: np.ndarray
    scale: np.ndarray
    crop_edges: np.ndarray

    @classmethod
    def from_tiles(cls, tiles: Sequence[Tile], width: int | None = None) -> "ViewGeometry":
        """Create the geometry of `tiles`, which were resized to `width` pixels if it is given."""
        return cls(
            photo_index=np.array([tile.photo_index for tile in tiles]),
            corner=np.array([(tile.left * tile.scale, tile.top * tile.scale) for tile in tiles]),
            scale=np.array([tile.scale * tile.width / (width or tile.width) for tile in tiles]),
            crop_edges=np.array([tile.get_crop_edges() for tile in tiles]),
        )


class Proposals(NamedTuple):
    """Candidate faces in any number of photos.

    Attributes:
        scale: (proposals,) photo pixels per pixel of the proposal's view.
        is_complete: (proposals,) whether the box is not truncated by the view's crop edges.
        score: (proposals,) the detector's confidence, from 0 to 1.
        boxes: (proposals, 4) x1, y1, x2, y2.
        points: (proposals, 5, 2) the eyes, the nose and the corners of the mouth.
    """

    photo_index: np.ndarray
    scale: np.ndarray
    is_complete: np.ndarray
    score: np.ndarray
    boxes: np.ndarray
    points: np.ndarray

    @classmethod
    def decode(cls, peaks: np.ndarray, cells: np.ndarray, views: ViewGeometry) -> "Proposals":
        """Decode one result of `download_peaks`, with `build_cell_grid`'s `cells`."""
        view, cell = peaks[:, :2].astype(int).T
        score, centre, log_size, points = np.split(peaks[:, 2:], [1, 3, 5], axis=1)
        half_size = np.exp(log_size) / 2
        # The box's two corners and the five points, relative to the proposal's cell and in cells.
        offsets = np.hstack([centre - half_size, centre + half_size, points]).reshape(-1, 7, 2)
        position = cells[cell, None, :2]
        stride = cells[cell, None, 2:]
        scale = views.scale[view]
        in_view = (position + offsets) * stride
        in_photo = (in_view * scale[:, None, None] + views.corner[view, None]).astype(np.float32)

        boxes = in_photo[:, :2].reshape(-1, 4)
        crop_edges = views.crop_edges[view]
        clearance = np.hstack([boxes[:, :2] - crop_edges[:, :2], crop_edges[:, 2:] - boxes[:, 2:]])
        is_complete = clearance.min(1) > EDGE_MARGIN * scale
        return cls(views.photo_index[view], scale, is_complete, score[:, 0], boxes, in_photo[:, 2:])

    @classmethod
    def join(cls, parts: Sequence["Proposals"]) -> "Proposals":
        by_field = zip(*parts, strict=True)
        return cls(*(np.concatenate(arrays) for arrays in by_field))

    def select(self, index: np.ndarray) -> "Proposals":
        """Return the proposals that a mask or an index selects."""
        return Proposals(*(field[index] for field in self))

    @property
    def side(self) -> np.ndarray:
        """The (proposals,) longer side of each box."""
        return (self.boxes[:, 2:] - self.boxes[:, :2]).max(1)

    def remove_duplicates(self, fallback: "Proposals | None" = None) -> "Proposals":
        """Apply non-maximum suppression per photo, ranking the `fallback` proposals last."""
        proposals = self
        priority = self.score
        if fallback is not None:
            proposals = Proposals.join([self, fallback])
            # Scores are from 0 to 1, so subtracting 1 gives the lowest priorities.
            priority = np.hstack([self.score, fallback.score - 1])
        kept = [np.empty(0, int)]
        for index in np.unique(proposals.photo_index):
            indices = np.flatnonzero(proposals.photo_index == index)
            kept.append(indices[suppress_overlaps(proposals.boxes[indices], priority[indices])])
        return proposals.select(np.concatenate(kept))

    def split_by_photo(self, photo_count: int) -> list[Detections]:
        ordered = self.select(np.argsort(self.photo_index, kind="stable"))
        tensors = map(torch.from_numpy, (ordered.boxes, ordered.points, ordered.score))
        boxes, anchors, score = Detections.from_five_points(*tensors)
        counts = np.bincount(self.photo_index, minlength=photo_count).tolist()
        parts = zip(boxes.split(counts), anchors.split(counts), score.split(counts), strict=True)
        return [Detections(*fields) for fields in parts]
