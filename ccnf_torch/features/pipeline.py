"""The pipeline from photos to vectors: a detector, a landmarker and a descriptor."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from PIL import Image
from torch import Tensor

from ..core.devices import is_accelerator, run_on_device, upload
from ..core.parallel import batch_by_bytes, map_parallel
from ..core.specs import Spec, build_component
from ..datasets.pipelines import DESCRIPTORS
from ..errors import ImageError
from ..faces import FaceFinder, Faces
from ..io.device_jpeg import DECODING_DEVICE_TYPES, EncodedJpeg, decode_jpegs, read_encoded_jpeg
from ..io.images import Photo, Picture, read_photo
from ..samples import Samples
from .base import Descriptor

#: Maximum photo count and pixel bytes per batch. Each worker holds one batch of decoded files, or
#: at most two batches of video frames.
CPU_BATCH_LIMITS = (8, 48 * 2**20)
ACCELERATOR_BATCH_LIMITS = (32, 128 * 2**20)
PILLOW_PIXEL_BYTES = 4


class TwoStageDescriptor(Descriptor):
    """A cheap (`first`) and an expensive (`second`) descriptor, concatenated in that order.

    A model may skip `second` for the faces that it classifies confidently from `first`.
    """

    def __init__(self, first: Descriptor, second: Descriptor) -> None:
        self.first = first
        self.second = second
        self.size = first.size + second.size
        self.needs_points = first.needs_points or second.needs_points

    def __call__(self, faces: Faces) -> Tensor:
        first = self.first(faces)
        return torch.cat([first, upload(self.second(faces), first.device)], 1)


def build_descriptor(spec: Spec) -> Descriptor:
    """Build the descriptor that a spec names.

    The spec may hold a second spec, of a cheap descriptor, under the key `first`. The result is
    then a `TwoStageDescriptor`, whose vector is the cheap descriptor's followed by the main one's.

    Examples:
        >>> build_descriptor({"type": "lbp", "grid": 1}).size
        59
        >>> build_descriptor({"type": "lbp", "grid": 1, "first": {"type": "hrff"}}).size
        65
    """
    main_spec = {key: value for key, value in spec.items() if key != "first"}
    descriptor = build_component(DESCRIPTORS, main_spec, "features")
    first = spec.get("first")
    if isinstance(first, dict):
        return TwoStageDescriptor(build_component(DESCRIPTORS, first, "features.first"), descriptor)
    return descriptor


class Pipeline:
    """A detector, a landmarker and a descriptor, which together convert photos to vectors.

    A spec is a dict of a component's `type` and settings. The constructor only validates the specs;
    weights load on first use. All work on pixels runs on `device`.

    Examples:
        >>> from skimage import data
        >>> pipeline = Pipeline({"type": "yunet"}, {"type": "mesh"}, {"type": "hrff"})
        >>> faces = pipeline.finder.find([read_photo(data.astronaut())])
        >>> pipeline.describe(faces).shape
        torch.Size([1, 6])
    """

    def __init__(
        self, detector: Spec, landmarks: Spec, features: Spec, device: torch.device | str = "cpu"
    ) -> None:
        self.specs = {"detector": detector, "landmarks": landmarks, "features": features}
        self.device = torch.device(device)
        self.finder = FaceFinder(detector, landmarks, self.device)
        self.descriptor = build_descriptor(features)
        limits = ACCELERATOR_BATCH_LIMITS if is_accelerator(self.device) else CPU_BATCH_LIMITS
        self.batch_size, self.batch_bytes = limits

    @property
    def feature_count(self) -> int:
        """The length of a face's vector."""
        return self.descriptor.size

    def describe(self, faces: Faces, descriptor: Descriptor | None = None) -> Tensor:
        """Return the (faces, size) vectors of `descriptor`, which defaults to the pipeline's.

        Landmarks are computed first if the descriptor needs them. The result is on the CPU.
        """
        return run_on_device(lambda: self.compute_vectors(faces, descriptor).cpu(), self.device)

    def compute_vectors(self, faces: Faces, descriptor: Descriptor | None = None) -> Tensor:
        """Compute the result of `describe`, and leave it on the device."""
        descriptor = descriptor or self.descriptor
        if not len(faces):
            return faces.boxes.new_empty(0, descriptor.size, device=self.device)
        faces = faces.move_photos(self.device)
        if descriptor.needs_points:
            faces = self.finder.add_landmarks(faces)
        return upload(descriptor(faces), self.device)

    def split_stages(self, samples: Samples) -> Samples:
        """Separate the two vectors that a `TwoStageDescriptor` has joined in `samples.x`.

        The cheap descriptor's vector moves to `named["first"]`, and the expensive descriptor's
        stays in `x`. With any other descriptor, the samples are returned unchanged.
        """
        if not isinstance(self.descriptor, TwoStageDescriptor):
            return samples
        first, second = samples.x.tensor_split([self.descriptor.first.size], 1)
        return replace(samples, x=second, named={"first": first})

    def map_images[T](
        self, images: Iterable[Picture], postprocess: Callable[[Faces], list[T]]
    ) -> Iterator[tuple[Picture, T | Exception]]:
        """Yield each of `images` with its value or exception, in order, computed on all cores.

        `images` are inputs of `read_photo`. `postprocess` converts the faces of a batch of photos
        to one value per photo. An image's failure does not affect the other images.
        """
        for results in map_parallel(
            partial(self._process_batch, postprocess), self._split_batches(images)
        ):
            yield from results

    def _process_batch[T](
        self, postprocess: Callable[[Faces], list[T]], images: list[Picture]
    ) -> list[tuple[Picture, T | Exception]]:
        outcomes: list[T | Exception] = []
        # A file's size in memory is known only after decoding, so the photos are batched again.
        for decoded in self._split_batches(self._read_photos(images)):
            photos = [item for item in decoded if isinstance(item, Photo)]
            values = iter(self._process_photos(postprocess, photos))
            outcomes += [next(values) if isinstance(item, Photo) else item for item in decoded]
        return list(zip(images, outcomes, strict=True))

    def _read_photos(self, images: list[Picture]) -> Iterator[Photo | Exception]:
        """Decode JPEG files on the device if it can, and other images and failures on the host."""
        if self.device.type not in DECODING_DEVICE_TYPES:
            yield from map(_try_read_photo, images)
            return
        remaining = iter(images)
        for files in self._split_batches(map(read_encoded_jpeg, images)):
            decoded = iter(self._try_decode_jpegs([file for file in files if file]))
            for file, image in zip(files, remaining, strict=False):
                photo = next(decoded) if file else None
                yield photo or _try_read_photo(image)

    def _try_decode_jpegs(self, files: list[EncodedJpeg]) -> list[Photo | None]:
        """Decode a batch or else each file alone, so that no file changes another's decoder."""
        if not files:
            return []
        # torchvision 0.29 deprecates its decoder, so a later version may fail to import it.
        with suppress(RuntimeError, ImportError):
            return [*run_on_device(partial(decode_jpegs, files, self.device), self.device)]
        if len(files) == 1:
            return [None]
        return [self._try_decode_jpegs([file])[0] for file in files]

    def _process_photos[T](
        self, postprocess: Callable[[Faces], list[T]], photos: list[Photo]
    ) -> Sequence[T | Exception]:
        """Return each photo's value or exception. A failed batch is retried photo by photo."""
        if not photos:
            return []
        try:
            with torch.no_grad():
                return postprocess(self.finder.find(photos))
        except Exception as error:
            if len(photos) == 1:
                return [error]
        outcomes: list[T | Exception] = []
        for photo in photos:
            outcomes += self._process_photos(postprocess, [photo])
        return outcomes

    def _split_batches[T](self, items: Iterable[T]) -> Iterator[list[T]]:
        return batch_by_bytes(items, self.batch_size, self.batch_bytes, _get_pixel_bytes)


def _get_pixel_bytes(item: object) -> int:
    """Return the size in bytes of an image's pixels, or 0 for a path or an exception."""
    if isinstance(item, Image.Image):
        return PILLOW_PIXEL_BYTES * item.width * item.height
    if isinstance(item, Photo):
        return item.pixels.nbytes
    return getattr(item, "nbytes", 0)


def _try_read_photo(image: Picture) -> Photo | Exception:
    try:
        return read_photo(image)
    except ImageError as error:
        return ImageError(str(error))  # without the traceback, which holds the pixels
    except Exception as error:
        return error
