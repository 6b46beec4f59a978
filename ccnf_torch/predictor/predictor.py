"""The `Predictor`, which applies a trained model to images, videos and tables."""

__lazy_modules__ = ["ccnf_torch.face_datasets.evaluation"]

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..core.devices import CPU, get_float64_device, run_on_device, upload
from ..datasets import Dataset
from ..errors import ImageError, InputError, describe_failure
from ..face_datasets.evaluation import read_labelled_photos
from ..face_models.hybrid import HybridModel
from ..faces import Faces
from ..features import Pipeline
from ..features.base import Descriptor
from ..features.pipeline import TwoStageDescriptor
from ..inference.checkpoint import Checkpoint
from ..inference.predictor import NOT_A_PHOTO_MODEL, TablePredictor
from ..io.images import Picture
from ..models import Answer
from ..samples import Samples
from .orientation import correct_orientation
from .result import Result, get_image_name
from .video import SMOOTHING, smooth_results, track_frames


class Predictor(TablePredictor):
    """A trained model together with the face detection and the features that it needs.

    Create it with `load`. Call it on images, or on a DataFrame if it was trained on a table.
    An image is a path, a PIL image, or an RGB array or tensor with its channels first or last.

    Attributes:
        checkpoint: The checkpoint that was loaded.
        header: The checkpoint's description of the model and of its training.
        model: The PyTorch module.
        device: The device that was chosen for prediction.

    Examples:
        >>> from skimage import data
        >>> from ccnf_torch import load
        >>> predictor = load(device="cpu")
        >>> result = predictor(data.astronaut())
        >>> result.status, len(result)
        ('ok', 1)
        >>> [result.status for result in predictor([data.astronaut(), "missing.jpg"])]
        ['ok', 'no such file or directory']
    """

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        self._blank_answer = checkpoint.blank_answer
        super().__init__(checkpoint, device)
        self._pipeline = None
        if (specs := self.header.pipeline) is not None:
            self._pipeline = Pipeline(
                specs["detector"], specs["landmarks"], specs["features"], device
            )

    def _move_model(self) -> None:
        self._model_device = self._input_device = get_float64_device(self.device)
        if move_network := getattr(self.model, "move_network", None):
            # The CRF stays on the CPU, because on a network's few outputs for each face it is many
            # small kernels, several of which would synchronise with the device.
            self._model_device = CPU
            self._input_device = self.device
            move_network(self.device)
        else:
            self.model.to(self._model_device)

    @property
    def pipeline(self) -> Pipeline:
        """The face finder and the descriptor. A model of tables raises `InputError` instead."""
        if self._pipeline is None:
            raise InputError(NOT_A_PHOTO_MODEL)
        return self._pipeline

    @overload  # type: ignore[override]
    def __call__(self, pictures: Picture) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, pictures: Iterable[Picture]) -> list[Result]: ...
    def __call__(self, pictures: Any, **options: Any) -> Any:
        """Score the faces in one image or in many.

        Args:
            pictures: An image, an iterable of images, or a 4-D batch. A DataFrame is passed
                on to `predict`.
            **options: The options of `predict`, for a table.

        Returns:
            A `Result` for one image, or a list of results for many. In a list, an image that
            could not be read has the cause in its `status`.

        Raises:
            ImageError: If a single image cannot be read.
        """
        if options or hasattr(pictures, "columns"):
            return self.predict(pictures, **options)
        if _is_collection(pictures):
            return list(self.stream(pictures))
        ((image, outcome),) = self.pipeline.map_images([pictures], self.upright_results)
        if isinstance(outcome, ImageError):
            raise ImageError(f"{get_image_name(image) or 'the image'}: {outcome}")
        if isinstance(outcome, Exception):
            raise outcome
        return outcome.with_picture(image)

    def read_labelled_data(
        self, path: Path, graph: Path | None, known: str | None
    ) -> tuple[Dataset, Tensor]:
        """Read labelled photos to evaluate on. The model is given none of their labels."""
        if graph or known:
            raise InputError("--known and --graph require a table and a model trained on one")
        dataset = read_labelled_photos(path, self.pipeline, self.header.classes)
        return dataset, dataset.samples.without_labels().y

    def stream(self, pictures: Iterable[Picture]) -> Iterator[Result]:
        """Yield each image's result as soon as it is ready, in order and in constant memory.

        An image that cannot be read does not raise. Its result's `status` names the cause.

        Examples:
            >>> from skimage import data
            >>> from ccnf_torch import load
            >>> photos = (data.astronaut() for _ in range(2))
            >>> [len(result) for result in load(device="cpu").stream(photos)]
            [1, 1]
        """
        return self._stream_results(pictures, self.upright_results)

    def _stream_results(
        self, images: Iterable[Picture], process_batch: Callable[[Faces], list[Result]]
    ) -> Iterator[Result]:
        """Yield the results of `process_batch`, with any error as an image's `status`."""
        for image, outcome in self.pipeline.map_images(images, process_batch):
            if isinstance(outcome, Exception):
                yield self.failure(outcome, image)
            else:
                yield outcome.with_picture(image)

    def video(
        self, path: str | os.PathLike[str], fps: float | None = None, smoothing: float = SMOOTHING
    ) -> Iterator[Result]:
        """Yield a result for each frame of a video, in constant memory.

        People are tracked from frame to frame, and each person's scores are smoothed over time.
        If the video is damaged, the last result's `status` describes the error.

        Args:
            path: The video file.
            fps: The maximum number of frames to score per second. None scores every frame.
            smoothing: The time constant of the smoothing, in seconds. 0 turns smoothing off.

        Examples:
            >>> import tempfile
            >>> from skimage import data
            >>> from ccnf_torch import load
            >>> from ccnf_torch.io.video import write_video
            >>> photo = Image.fromarray(data.astronaut()[:256, 100:356])
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     path = Path(directory, "clip.mp4")
            ...     write_video(path, [(0, photo), (0.1, photo)])
            ...     results = list(load(device="cpu").video(path))
            >>> [(result.frame, result.track) for result in results]
            [(0, [0]), (1, [0])]
        """
        try:
            # A video records its rotation, so no other rotations of its frames are tried.
            score_frames = partial(self._stream_results, process_batch=self.results)
            results = track_frames(score_frames, Path(path), fps)
            yield from smooth_results(results, smoothing) if smoothing else results
        except Exception as error:
            yield self.failure(error, path)

    def answer(self, faces: Faces, weight: Tensor | None = None) -> Answer:
        """Run the model on a batch's `faces`, grouped by photo, and return its outputs on the CPU.

        `weight` (faces,) is each face's weight in its photo's mean. Weight 0 scores it separately.
        """
        if not len(faces):
            return self._blank_answer
        group = faces.photo
        if weight is not None:
            is_excluded = weight == 0
            # Each face of weight 0 becomes a group of its own, with ID -1, -2, ... so as not to
            # collide with a photo's index. It gets weight 1 there, so that the group has a mean.
            group = group.where(~is_excluded, -is_excluded.cumsum(0))
            weight = weight.where(weight > 0, 1)
        return run_on_device(
            lambda: self.model(self._build_samples(faces, group), weight).cpu(), self.device
        )

    def results(self, faces: Faces, answer: Answer | None = None) -> list[Result]:
        """Split `answer` for a batch's `faces` into a result per photo. None runs the model."""
        answer = answer or self.answer(faces)
        boxes = faces.visible_boxes().cpu()
        results = []
        start = 0
        for photo, count in zip(faces.photos, faces.counts(), strict=True):
            rows = slice(start, start + count)
            photo_boxes = photo.unrotate_boxes(boxes[rows])
            results.append(Result.from_answer(photo_boxes, answer.select_rows(rows)))
            start += count
        return results

    def upright_results(self, faces: Faces) -> list[Result]:
        """Return a result for each photo, after rotating photos that are not upright."""
        correct = partial(correct_orientation, self.pipeline.finder, faces, self.answer)
        return self.results(*run_on_device(correct, self.device))

    def blank(self) -> Result:
        """Return a result with this model's columns and no faces."""
        return Result.from_answer(torch.empty(0, 4), self._blank_answer)

    def failure(self, error: Exception, picture: Picture) -> Result:
        """Return a result without faces, whose `status` describes `error`."""
        status = describe_failure(error, get_image_name(picture) or "an image")
        return replace(self.blank(), status=status, picture=picture)

    def _build_samples(self, faces: Faces, group: Tensor) -> Samples:
        descriptor = self.pipeline.descriptor
        group = upload(group, self._model_device)
        if not (isinstance(self.model, HybridModel) and isinstance(descriptor, TwoStageDescriptor)):
            return Samples.unlabelled(self._compute_inputs(faces, descriptor), group)
        # A hybrid model classifies in two stages, each with its own features. The second stage's
        # are computed only for faces that the first leaves undecided, and are 0 for the rest.
        first = self._compute_inputs(faces, descriptor.first)
        undecided = self.model.find_undecided(first)
        second = first.new_zeros(len(faces), descriptor.second.size)
        second[undecided] = self._compute_inputs(faces[undecided.cpu()], descriptor.second)
        return replace(Samples.unlabelled(second, group), named={"first": first})

    def _compute_inputs(self, faces: Faces, descriptor: Descriptor) -> Tensor:
        return self.pipeline.compute_vectors(faces, descriptor).to(self._input_device)


def _is_collection(images: Any) -> bool:
    """Whether `images` is a collection or a 4-D batch, rather than one path, image or array."""
    if not isinstance(images, Iterable):
        return False
    if isinstance(images, str | os.PathLike | Image.Image | np.ndarray | Tensor):
        return getattr(images, "ndim", 0) == 4
    return True
