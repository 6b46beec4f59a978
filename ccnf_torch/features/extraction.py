"""Feature extraction for the labelled faces of a data set, with a cache on disk."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from ..core.files import hash_file
from ..core.parallel import map_parallel
from ..errors import ImageError, InputError
from ..faces import Faces
from ..faces.faces import LANDMARK_COUNT, Detections
from ..io.images import Photo, read_photo
from . import cache
from .pipeline import Pipeline

PHOTOS_PER_TASK = 4
#: Hex digits of a photo's hash in `ExtractedFeatures.digest`. Their 56 bits fit in an int64.
DIGEST_DIGITS = 14


class ExtractedFeatures(NamedTuple):
    """The measurements of some faces.

    Attributes:
        x: (faces, size) the descriptor's vectors.
        points: (faces, 68, 2) landmarks, which may be NaN if the descriptor does not need them.
        digest: (faces,) 56 bits of the hash of each face's photo.
    """

    x: Tensor
    points: Tensor
    digest: Tensor


class UnreadablePhotosError(InputError):
    """An error whose `causes` maps the path of every unreadable photo to the reason."""

    def __init__(self, causes: dict[Path, str]) -> None:
        super().__init__("\n".join(f"{path}: {cause}" for path, cause in causes.items()))
        self.causes = causes

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return type(self), (self.causes,)


class _Job(NamedTuple):
    path: Path
    boxes: Tensor


class _CacheMiss(NamedTuple):
    """A photo whose faces are located, but whose vectors are not cached, with its cache paths."""

    path: Path
    photo: Photo
    digest: int
    face_tensors: dict[str, Tensor]
    faces_entry: Path
    vectors_entry: Path


def extract_features(
    pipeline: Pipeline, images: Sequence[Path], boxes: Tensor
) -> ExtractedFeatures:
    """Return a row of features for each labelled box, computed on all cores.

    `images` has each face's path, and `boxes` is (faces, 4) as for `FaceFinder.locate`. If any
    photo is unreadable, `UnreadablePhotosError` lists all such photos.
    """
    rows_by_path: dict[Path, list[int]] = {}
    for row, path in enumerate(images):
        rows_by_path.setdefault(path, []).append(row)
    jobs = [_Job(path, boxes[rows]) for path, rows in rows_by_path.items()]

    result = ExtractedFeatures(
        x=torch.empty(len(images), pipeline.descriptor.size),
        points=torch.empty(len(images), LANDMARK_COUNT, 2),
        digest=torch.empty(len(images), dtype=torch.long),
    )
    failures = {}
    tasks = map_parallel(partial(_process_jobs, pipeline), batched(jobs, PHOTOS_PER_TASK))
    outcomes = chain.from_iterable(task.items() for task in tasks)
    for path, outcome in tqdm(outcomes, "photos", len(jobs), disable=None, leave=False):
        if isinstance(outcome, str):
            failures[path] = outcome
        else:
            for destination, values in zip(result, outcome, strict=True):
                destination[rows_by_path[path]] = values
    if failures:
        raise UnreadablePhotosError(failures)
    return result


@torch.no_grad()
def _process_jobs(pipeline: Pipeline, jobs: Sequence[_Job]) -> dict[Path, ExtractedFeatures | str]:
    """Return each photo's features, or the error message if it cannot be read."""
    outcomes: dict[Path, ExtractedFeatures | str] = {}
    misses = []
    for job in jobs:
        outcome = _query_cache(pipeline, job)
        if isinstance(outcome, _CacheMiss):
            misses.append(outcome)
        else:
            outcomes[job.path] = outcome
    if misses:
        outcomes.update(_compute_and_cache(pipeline, misses))
    return outcomes


def _query_cache(pipeline: Pipeline, job: _Job) -> ExtractedFeatures | _CacheMiss | str:
    """Return a photo's cached features, its located faces on a cache miss, or an error message.

    Faces are cached separately from vectors, so several descriptors share one detector run.
    """
    specs = pipeline.specs
    try:
        photo_hash = hash_file(job.path)
        key = photo_hash, job.boxes.tolist(), specs["detector"], specs["landmarks"]
        faces_entry = cache.get_entry_path(*key)
        vectors_entry = cache.get_entry_path(*key, specs["features"])
        vectors = cache.read_tensors(vectors_entry)
        if vectors:
            return ExtractedFeatures(**vectors)
        photo = read_photo(job.path)
    except (ImageError, OSError) as error:
        return getattr(error, "strerror", None) or str(error)

    face_tensors = cache.read_tensors(faces_entry)
    if not face_tensors:
        face_tensors = _get_face_tensors(pipeline.finder.locate([photo], [job.boxes]))
    digest = int(photo_hash[:DIGEST_DIGITS], 16)
    return _CacheMiss(job.path, photo, digest, face_tensors, faces_entry, vectors_entry)


def _compute_and_cache(
    pipeline: Pipeline, misses: list[_CacheMiss]
) -> dict[Path, ExtractedFeatures]:
    faces = _concatenate_faces(misses)
    if pipeline.descriptor.needs_points:
        faces = pipeline.finder.add_landmarks(faces)
    x = pipeline.describe(faces)

    features_by_path = {}
    for index, miss in enumerate(misses):
        in_photo = faces.photo == index
        digest = torch.full((int(in_photo.sum()),), miss.digest)
        features = ExtractedFeatures(x[in_photo], faces.points[in_photo], digest)
        cache.write_tensors(miss.faces_entry, _get_face_tensors(faces[in_photo]))
        cache.write_tensors(miss.vectors_entry, features._asdict())
        features_by_path[miss.path] = features
    return features_by_path


def _get_face_tensors(faces: Faces) -> dict[str, Tensor]:
    return {name: getattr(faces, name) for name in ("boxes", "anchors", "score", "points")}


def _concatenate_faces(misses: list[_CacheMiss]) -> Faces:
    stored = [miss.face_tensors for miss in misses]
    detections = [Detections(face["boxes"], face["anchors"], face["score"]) for face in stored]
    faces = Faces.of([miss.photo for miss in misses], detections)
    return replace(faces, points=torch.cat([face["points"] for face in stored]))
