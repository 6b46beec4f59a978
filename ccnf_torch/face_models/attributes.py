"""The face network's other outputs: eye state, eye and mouth readability, and uprightness."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..models.outputs import Output, round_scores

#: The probabilities that the network gives, in the order of its outputs.
ATTRIBUTES = ("lowered_or_shut", "shut", "eyes_readable", "mouth_readable", "upright")
MOUTH_READABLE = ATTRIBUTES.index("mouth_readable")
UPRIGHT = ATTRIBUTES.index("upright")
#: On openness (1 open, 0.5 lowered lids, 0 shut). docs/model-card.md derives both thresholds.
SHUT_THRESHOLD = 0.75
#: On the probability that the eyes are readable, that is, visible enough to classify.
READABLE_THRESHOLD = 0.3
#: A label of `eyes_open` up to this means shut, and one of 1 means open.
LABELLED_SHUT = 0.25


def build_attribute_targets(labels: Mapping[str, Tensor], has_intensity: Tensor) -> Tensor:
    """Build (faces, attributes) target probabilities, NaN where unknown, from (faces,) `labels`.

    Any label may be missing or NaN. By default a face with an eye label has readable eyes, a face
    with a smile label (`has_intensity`) has a readable mouth, and every face is upright.

    Examples:
        >>> build_attribute_targets({"eyes_open": torch.tensor([0.5])}, torch.tensor([False]))
        tensor([[1., 0., 1., nan, 1.]])
    """
    unknown = torch.full_like(has_intensity, torch.nan, dtype=torch.float32)

    def get_filled_labels(name: str, is_implied: Tensor) -> Tensor:
        """Get the labels called `name`, with 1 where a label is missing and `is_implied` holds."""
        values = labels.get(name, unknown).float()
        return values.masked_fill(values.isnan() & is_implied, 1)

    eyes_open = labels.get("eyes_open", unknown).float()
    # `eyes_open` is 1 for open, 0.5 for lowered lids and 0 for shut. It is split into two targets:
    # the first rises from 0 to 1 between open and lowered, and the second between lowered and shut.
    targets = {
        "lowered_or_shut": (2 - 2 * eyes_open).clamp(0, 1),
        "shut": (1 - 2 * eyes_open).clamp(0, 1),
        "eyes_readable": get_filled_labels("eyes_readable", ~eyes_open.isnan()),
        "mouth_readable": get_filled_labels("mouth_readable", has_intensity),
        "upright": get_filled_labels("is_face", torch.ones_like(has_intensity)),
    }
    return torch.stack([targets[name] for name in ATTRIBUTES], 1)


@dataclass(frozen=True, eq=False)
class Eyes(Output):
    """The state of each face's eyes."""

    openness: Tensor  # (faces,) 1 for open, 0.5 for lowered lids and 0 for shut
    readable: Tensor  # (faces,) the probability that the eyes are visible, as without sunglasses

    smoothed = ()  # a blink lasts a few frames
    label_name = "eyes_open"

    @property
    def is_unclear(self) -> Tensor:
        return self.readable < READABLE_THRESHOLD

    @property
    def is_shut(self) -> Tensor:
        return (self.openness < SHUT_THRESHOLD) & ~self.is_unclear

    def classify_states(self) -> list[str]:
        """Classify the state of each face's eyes: "open", "shut" or "unclear".

        Examples:
            >>> Eyes(torch.tensor([0.9, 0.1, 0.1]), torch.tensor([1.0, 1.0, 0.0])).classify_states()
            ['open', 'shut', 'unclear']
        """
        names = ("open", "shut", "unclear")
        indices = self.is_shut + 2 * self.is_unclear  # eyes are never both shut and unclear
        return [names[index] for index in indices.tolist()]

    def compute_metrics(self, y: Tensor) -> dict[str, Any]:
        """Compute the fraction predicted shut, among faces labelled shut and labelled open."""
        scored = self.find_scored_rows(y)
        subsets = {"shut_found": scored & (y <= LABELLED_SHUT), "false_alarms": scored & (y == 1)}
        is_shut = self.is_shut.double()
        return {name: float(is_shut[rows].mean()) for name, rows in subsets.items() if rows.any()}

    def get_result_attributes(self, name: str) -> dict[str, Any]:
        return {name: self.classify_states(), f"{name}_open": self.openness.float()}

    def build_result_columns(self, name: str) -> list[tuple[str, list[Any]]]:
        return [(name, self.classify_states()), (f"{name}_open", round_scores(self.openness))]


@dataclass(frozen=True, eq=False)
class Probability(Output):
    """A probability for each face, which a `Result` holds but `ccnf predict` does not write."""

    value: Tensor

    smoothed = ()

    def get_result_attributes(self, name: str) -> dict[str, Any]:
        return {name: self.value.float()}


def build_attribute_outputs(probabilities: Tensor) -> dict[str, Output]:
    """Convert the network's (faces, attributes) probabilities to named outputs."""
    columns = dict(zip(ATTRIBUTES, probabilities.T, strict=True))
    # Open eyes give 1, lowered lids 0.5, and shut eyes, for which both probabilities are 1, give 0.
    openness = 1 - (columns["lowered_or_shut"] + columns["shut"]) / 2
    return {
        "eyes": Eyes(openness, columns["eyes_readable"]),
        "mouth_readable": Probability(columns["mouth_readable"]),
        "upright": Probability(columns["upright"]),
    }
