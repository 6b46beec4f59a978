"""The base class of classifiers."""

from typing import ClassVar

import torch
from torch import Tensor

from ...core.needs import Need
from ..outputs import Answer, ClassScores
from .model import Model, define_model


@define_model
class Classifier(Model):
    """A model that scores each class for each row.

    Subclasses implement `fit` and `uncalibrated`. Class scores are not calibrated, so `forward`
    returns what `uncalibrated` does.

    Examples:
        >>> import torch
        >>> from ccnf_torch.models import Task, build_model
        >>> from ccnf_torch.samples import Samples
        >>> x = torch.tensor([[0.0], [1.0], [8.0], [9.0]])
        >>> samples = Samples(x, group=torch.arange(4), y=torch.tensor([0, 0, 1, 1]).double())
        >>> task = Task(inputs=1, classes=["low", "high"])
        >>> model = build_model({"type": "svm", "C": 1.0, "components": 1}, task)
        >>> model.fit(samples, minimise=None)  # the SVM has its own solver
        >>> model(samples).main.format_captions()
        ['low', 'low', 'high', 'high']
    """

    needs = frozenset({Need.CLASSES, Need.VECTORS})
    #: For a cascade of classifiers, the name of each stage.
    stages: ClassVar[tuple[str, ...]] = ()

    @property
    def classes(self) -> int:
        """The number of classes."""
        return len(self.task.classes)

    def answer(self, scores: Tensor, stage: Tensor | None = None) -> Answer[ClassScores]:
        """Wrap (rows, classes) scores in an `Answer`, under the name of the task's one output.

        `stage` gives, for each row, the index in `stages` of the classifier that scored the row.
        It is 0 by default.
        """
        if stage is None:
            stage = scores.new_zeros(len(scores), dtype=torch.long)
        (name,) = self.task.outputs
        return Answer({name: ClassScores(scores, stage, self.task.classes, self.stages)})
