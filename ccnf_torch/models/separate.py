"""Multi-target prediction with one single-target model for each target."""

from collections.abc import Iterator
from dataclasses import replace

from torch import Tensor, nn

from ..core.specs import Spec
from ..samples import Samples
from .base import Minimiser, Model, define_model
from .outputs import Answer


@define_model
class SeparateTargets(Model):
    """Independent `members`, one for each target, in the order of `Task.outputs`."""

    members: list[Model]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.targets = nn.ModuleList(self.members)

    @property
    def needs_calibration(self) -> bool:
        return self.members[0].needs_calibration

    @property
    def uses_known_labels_only(self) -> bool:
        return self.members[0].uses_known_labels_only

    def idle_settings(self) -> list[str]:
        return self.members[0].idle_settings()

    def without_edges(self) -> Spec:
        return self.members[0].without_edges()

    def _zip_member_samples(self, samples: Samples) -> Iterator[tuple[Model, Samples]]:
        for member, labels in zip(self.members, samples.y.T, strict=True):
            yield member, replace(samples, y=labels)

    def fit(self, samples: Samples, minimise: Minimiser) -> None:
        for member, rows in self._zip_member_samples(samples):
            member.fit(rows, minimise)

    def uncalibrated(self, samples: Samples, weight: Tensor | None = None) -> Answer:
        pairs = self._zip_member_samples(samples)
        outputs = [member.uncalibrated(rows, weight).main for member, rows in pairs]
        return Answer(zip(self.task.outputs, outputs, strict=True))

    def calibrate(self, answer: Answer, samples: Samples, given_labels: bool = False) -> None:
        pairs = self._zip_member_samples(samples)
        for (member, rows), name in zip(pairs, answer, strict=True):
            member.calibrate(Answer({name: answer[name]}), rows, given_labels)

    def forward(self, samples: Samples, weight: Tensor | None = None) -> Answer:
        pairs = self._zip_member_samples(samples)
        outputs = [member(rows, weight).main for member, rows in pairs]
        return Answer(zip(self.task.outputs, outputs, strict=True))
