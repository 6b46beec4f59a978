"""The `ccnf extract` command, which lists faces with their landmarks and features."""

from argparse import Namespace
from functools import partial
from typing import Any

import torch

from ..core.console import track_progress
from ..core.devices import choose_device
from ..core.files import expand_globs, is_stream
from ..errors import describe_failure
from ..faces import Faces
from ..features import Pipeline
from ..io.inputs import find_files, get_canonical_path
from ..predictor.result import CORNERS, NO_FACE, OK
from .output_guard import OutputGuard
from .resumable_csv import ResumableCsvWriter

LANDMARK_COLUMNS = [f"point{index}_{axis}" for index in range(68) for axis in "xy"]
LEADING_COLUMNS = ["image", "face", *CORNERS, "intensity", "status", *LANDMARK_COLUMNS]


def run(options: Namespace) -> int:
    """Write a row for each face, and return 1 if any photo could not be read."""
    specs = [{"type": name} for name in (options.detector, options.landmarks, options.features)]
    detector, landmarks, features = specs
    pipeline = Pipeline(detector, landmarks, features, choose_device(options.device))
    header = LEADING_COLUMNS + [
        f"{options.features}{i + 1}" for i in range(pipeline.descriptor.size)
    ]
    files = find_files(expand_globs(options.paths))
    output = options.output
    # `data=photos` reads paths relative to the table's directory. A stream gets absolute paths.
    base_directory = output.resolve().parent if output and not is_stream(output) else None
    if base_directory is None:
        files = [get_canonical_path(file) for file in files]

    with OutputGuard(files, options.overwrite) as guard:
        # For `--resume`: a photo's rows depend on `specs`. There is no video config.
        writer = ResumableCsvWriter(guard, options, files, header, (specs, None), base_directory)
        remaining = writer.start()
        outcomes = track_progress(
            pipeline.map_images(remaining, partial(_build_rows, pipeline)), len(remaining)
        )
        for file, (_, rows) in zip(remaining, outcomes, strict=True):
            if isinstance(rows, Exception):
                rows = [_build_status_row(header, describe_failure(rows, file))]
            writer.write(file, rows or [_build_status_row(header, NO_FACE)])
            writer.finish(file)
    return int(writer.failed)


def _build_status_row(header: list[str], status: str) -> list[Any]:
    return [status if column == "status" else None for column in header]


def _build_rows(pipeline: Pipeline, faces: Faces) -> list[list[list[Any]]]:
    """Return the rows of each photo in a batch. The cells for the file names are left empty."""
    faces = pipeline.finder.add_landmarks(faces)
    values = torch.cat([faces.points.flatten(1), pipeline.describe(faces)], 1).tolist()
    boxes = faces.visible_boxes().round().long().tolist()
    rows_by_photo: list[list[list[Any]]] = [[] for _ in faces.photos]
    for photo, box, face_values in zip(faces.photo.tolist(), boxes, values, strict=True):
        rounded = (float(f"{value:.6g}") for value in face_values)
        # In the order of `LEADING_COLUMNS`. `intensity` is left empty, for the user's label.
        rows_by_photo[photo].append([None, len(rows_by_photo[photo]), *box, None, OK, *rounded])
    return rows_by_photo
