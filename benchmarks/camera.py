"""CPU ms per camera JPEG, compared with Pillow's half-size decoding and OpenCV's YuNet.

The files are upscaled web photos, with Gaussian noise added to match a camera's file size.
"""

import math
import os
import tempfile
import time
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import torch
from camera_files import CAMERAS, write_camera_jpegs
from common import parse_options, print_table
from PIL import Image

from ccnf_torch import load
from ccnf_torch.cli import main
from ccnf_torch.faces.weights import load_pretrained
from ccnf_torch.faces.yunet_network import OUTPUTS, STRIDES, YuNet

#: The minimum and maximum face count of a photo.
FACE_COUNT_RANGES = {"3 to 5 faces": (3, 5), "6 or more": (6, math.inf)}
PHOTO_COUNT, ROUND_COUNT = 24, 3

settings = parse_options(__doc__, photos="a directory of JPEG photos")
cv2.setNumThreads(settings.threads)


class OpenCVAdapter(torch.nn.Module):
    """Our detector's weights with the outputs of OpenCV's own model file, which is larger."""

    def __init__(self):
        super().__init__()
        self.network = load_pretrained(YuNet, "yunet", torch.device("cpu"))

    def forward(self, image):
        outputs = []
        for level in self.network(image):
            heads = level.permute(0, 2, 3, 1).reshape(1, -1, 16).split(list(OUTPUTS.values()), 2)
            outputs += [heads[0].sigmoid(), heads[1].sigmoid(), *heads[2:]]
        return outputs


def build_opencv_detector():
    """Build OpenCV's face detector with our weights."""
    names = [f"{head}_{stride}" for stride in STRIDES for head in OUTPUTS]
    with tempfile.TemporaryDirectory() as directory:
        path, example = f"{directory}/yunet.onnx", (torch.zeros(1, 3, 64, 64),)
        torch.onnx.export(
            OpenCVAdapter().eval(),
            example,
            path,
            output_names=names,
            opset_version=11,
            dynamo=False,
        )
        return cv2.FaceDetectorYN.create(path, "", (64, 64), 0.7)


baseline_detector = build_opencv_detector()


def decode_half(files):
    """Only decode each file, at half its size."""
    for file in files:
        image = Image.open(file)
        image.draft("RGB", (image.width // 2, image.height // 2))
        image.load()


def run_opencv(files, mode):
    """Read each file in this `cv2.imread` mode, and detect its faces."""
    detected_count = 0
    for file in files:
        pixels = cv2.imread(str(file), mode)
        baseline_detector.setInputSize(pixels.shape[1::-1])
        detected_count += baseline_detector.detect(pixels)[1] is not None
    assert detected_count > len(files) / 2


def run_ccnf(subcommand, files):
    """Run `subcommand` on `files` with CSV output and an empty cache."""
    with tempfile.TemporaryDirectory() as temp_directory:
        os.environ["CCNF_CACHE"] = temp_directory
        main(
            [
                subcommand,
                *map(str, files),
                "-o",
                f"{temp_directory}/out.csv",
                "--device",
                str(settings.device),
            ]
        )


def measure_milliseconds(files, mode):
    """Return each job's minimum CPU ms per file over `ROUND_COUNT` interleaved rounds."""
    jobs = {
        "Pillow's decoding at half size": decode_half,
        "`ccnf predict`": lambda files: run_ccnf("predict", files),
        "`ccnf rank`": lambda files: run_ccnf("rank", files),
        "OpenCV's `imread` and YuNet, down to the same faces": lambda files: run_opencv(
            files, mode
        ),
    }
    min_times = dict.fromkeys(jobs, np.inf)
    for _ in range(ROUND_COUNT):
        for name, job in jobs.items():
            start = time.process_time()
            job(files)
            min_times[name] = min(min_times[name], 1e3 * (time.process_time() - start) / len(files))
    return {"MB a file": np.mean([file.stat().st_size for file in files]) / 1e6} | min_times


all_files = sorted(settings.photos.glob("*.jpg"))
face_counts = [len(result) for result in load(device=settings.device)(all_files)]
columns = {"As they are": measure_milliseconds(all_files, cv2.IMREAD_COLOR)}
for camera, (group, (min_faces, max_faces)) in product(CAMERAS, FACE_COUNT_RANGES.items()):
    matching_files = [
        file for file, n in zip(all_files, face_counts, strict=True) if min_faces <= n <= max_faces
    ]
    sources = matching_files[-PHOTO_COUNT:]
    with tempfile.TemporaryDirectory() as directory:
        files = write_camera_jpegs(sources, Path(directory), camera)
        columns[f"{camera}, {group}"] = measure_milliseconds(files, cv2.IMREAD_REDUCED_COLOR_2)
names = columns["As they are"]
print_table(
    ["", *columns], ([name, *(column[name] for column in columns.values())] for name in names)
)
