"""File to CSV on a directory of photos, against MTCNN and MTCNN + FAN."""

import tempfile
import time

import numpy as np
import torch
from common import measure_seconds, parse_options, print_table
from face_alignment.models import FAN
from facenet_pytorch import MTCNN
from PIL import Image

from ccnf_torch.cli import main

settings = parse_options(__doc__, photos="a directory of JPEG photos")
device, all_files = settings.device, sorted(settings.photos.glob("*.jpg"))
torch.set_grad_enabled(False)
# CPU time excludes GPU work.
clock = time.process_time if device.type == "cpu" else time.perf_counter
mtcnn = MTCNN(keep_all=True, device=device)

# FAN's time does not depend on its weights, so they are random. Its flipped pass is omitted.
fan, crops = FAN(4).eval().to(device), torch.rand(4, 3, 256, 256, device=device)
fan_per_face = measure_seconds(lambda: fan(crops), clock=clock) / len(crops)


def measure_times(files, temp_directory):
    """Return our times and the baselines' on `files`, by name."""

    def run_predict():
        main(
            [
                "predict",
                *map(str, files),
                "-o",
                f"{temp_directory}/faces.csv",
                "--device",
                str(device),
            ]
        )

    start = clock()
    detections = [mtcnn.detect(Image.open(file).convert("RGB"))[0] for file in files]
    mtcnn_ms = 1e3 * (clock() - start) / len(files)
    mtcnn_fan_ms = mtcnn_ms + 1e3 * fan_per_face * np.mean(
        [0 if f is None else len(f) for f in detections]
    )
    ours = 1e3 * measure_seconds(run_predict, clock=clock) / len(files)
    wall_seconds = []
    for thread_count in (1, 2):
        torch.set_num_threads(thread_count)
        wall_seconds.append(measure_seconds(run_predict))
    torch.set_num_threads(settings.threads)
    return {
        "`ccnf predict`, ms a photo": ours,
        "MTCNN, detection alone, ms": mtcnn_ms,
        "MTCNN + FAN, ms": mtcnn_fan_ms,
        "MTCNN / ours": mtcnn_ms / ours,
        "MTCNN + FAN / ours": mtcnn_fan_ms / ours,
        "photos a second, two threads": len(files) / wall_seconds[1],
        "two threads / one": wall_seconds[0] / wall_seconds[1],
    }


with tempfile.TemporaryDirectory() as temp_directory:
    results = measure_times(all_files, temp_directory)
print_table(["", "as they are"], results.items())
