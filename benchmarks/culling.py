"""`ccnf rank` on a synthetic card with known scenes and faults; see cards.py.

The constants were tuned on the card of open-groups' folds 0 and 1. This one has folds 2 and 3.
"""

import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from cards import FAULTS, read_labels, write_card
from common import parse_options, print_table
from msgspec import structs

import ccnf_torch
from ccnf_torch.album.album import group_shots_by_moment
from ccnf_torch.album.analysis import AnalysedSource
from ccnf_torch.album.sources import Source

TOP_COUNT = 20


def list_analysed_sources(album):
    """Return the analysis of each of the album's photos, sorted by path."""
    shots = sorted(album.shots, key=lambda shot: shot.image)
    return [AnalysedSource(Source(shot.image), shot.digest, shot.frame) for shot in shots]


def replace_capture_time(source, taken):
    """Return a copy of `source` with the capture time `taken`."""
    return source._replace(frame=structs.replace(source.frame, taken=taken))


def merge_ground_truth(album, ground_truth):
    """Return the album's rows, each with its true scene and fault."""
    rows = album.to_pandas()
    return rows.assign(name=[Path(image).name for image in rows["image"]]).merge(ground_truth)


def build_accuracy_row(label, album, ground_truth):
    """Count the exactly grouped scenes, and the picks without a fault."""
    rows, top = (
        merge_ground_truth(album, ground_truth),
        merge_ground_truth(album.top(TOP_COUNT), ground_truth),
    )
    moments = set(rows.groupby("moment")["name"].agg(frozenset))
    exact = rows.groupby("scene")["name"].agg(frozenset).isin(moments)
    has_good_frame = rows["scene"].isin(rows.loc[rows["fault"] == "", "scene"])
    is_good = rows.loc[has_good_frame & (rows["pick"] == 1), "fault"] == ""
    fractions = (f"{part.sum()} of {len(part)} ({part.mean():.1%})" for part in (exact, is_good))
    return label, *fractions, top["scene"].nunique(), (top["fault"] != "").sum()


def build_fault_rows(album, ground_truth):
    """For each true fault, count the occurrences of each fault in `reason`."""
    rows = merge_ground_truth(album, ground_truth)
    for fault in ["", *FAULTS]:
        reasons = rows.loc[rows["fault"] == fault, "reason"]
        counts = (reasons.str.contains(word).sum() for word in ("blurred", "dark", "eyes shut"))
        yield fault or "none", len(reasons), *counts


def build_scaling_rows(album):
    """Time grouping and scoring on copies of the card's frames, offset by one day each."""
    card = list_analysed_sources(album)
    for count in (2000, 20_000):
        positions = (divmod(index, len(card)) for index in range(count))
        timed = [
            replace_capture_time(card[n], card[n].frame.taken + 86_400 * day)
            for day, n in positions
        ]
        durations = []
        for frames in (timed, [replace_capture_time(source, None) for source in timed]):
            start = time.process_time()
            group_shots_by_moment(frames, album.scale)
            durations.append(time.process_time() - start)
        yield f"{count:,}", *durations


def print_accuracy(album, ground_truth):
    """Print the accuracy on the card, with and without capture times."""
    order = np.random.default_rng(0).permutation(len(ground_truth))
    untimed = [replace_capture_time(list_analysed_sources(album)[index], None) for index in order]
    shuffled = replace(album, moments=group_shots_by_moment(untimed, album.scale))
    header = ["Card", "Scenes grouped exactly", "Unspoiled picks", "Scenes in --top", "Spoiled"]
    cards = {"With times": album, "Shuffled, without times": shuffled}
    print_table(
        header, (build_accuracy_row(label, card, ground_truth) for label, card in cards.items())
    )
    print_table(
        ["Fault", "Frames", "Called blurred", "dark", "eyes shut"],
        build_fault_rows(album, ground_truth),
    )


if __name__ == "__main__":
    settings = parse_options(
        __doc__, groups="open-groups' faces.csv", fairface="FairFace's faces.csv"
    )
    groups, faces = read_labels(settings.groups), read_labels(settings.fairface)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["CCNF_CACHE"] = str(Path(directory, ".cache"))
        groups, faces = groups[groups["fold"] >= 2], faces[faces["split"] == "test"]
        ground_truth = write_card(Path(directory), groups, faces, np.random.default_rng(1))
        album = ccnf_torch.rank(directory, device=settings.device)
    print_accuracy(album, ground_truth)
    print_table(
        ["Photos", "CPU seconds to group and judge", "Without times"], build_scaling_rows(album)
    )
