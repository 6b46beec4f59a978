"""A grid search over hyper-parameters, run in stages.

A setting that the config's `search` names may be a list of candidates. Each stage tries all
combinations of the settings that it names. Meanwhile every other setting keeps its best value so
far, which at the start is its first candidate.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatch
from itertools import product
from typing import Any, NamedTuple

from ..core.specs import Spec
from ..errors import InputError
from .jobs import Job, gather_jobs


class Trial[T](NamedTuple):
    """An evaluated spec, its validation error, and the other result of its evaluation."""

    spec: Spec
    error: float
    result: T


def flatten_spec(spec: Spec, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each setting in a nested spec.

    Examples:
        >>> dict(flatten_spec({"neurons": 10, "penalties": {"theta": 0.5}}))
        {'neurons': 10, 'penalties.theta': 0.5}
    """
    for key, value in spec.items():
        if isinstance(value, dict):
            yield from flatten_spec(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def matches_any(key: str, patterns: Iterable[str]) -> bool:
    """Return whether a dotted key matches any of the shell-style patterns.

    Examples:
        >>> matches_any("penalties.theta", ["neurons", "penalties.*"])
        True
    """
    return any(fnmatch(key, pattern) for pattern in patterns)


class Search:
    """The candidate settings of a model, and the order in which they are tried.

    Args:
        spec: A model's spec, with a list of candidates for each searched setting.
        stages: For each stage, patterns of the dotted keys that the stage varies.
        list_inactive: Maps a spec to patterns of the keys without effect, such as the settings of
            disabled edges. Specs that differ only in such keys are evaluated once.

    Examples:
        >>> search = Search({"a": [1, 2], "b": [10, 20, 30]}, stages=[["a"], ["b"]])
        >>> search.max_trials
        4
    """

    def __init__(
        self,
        spec: Spec,
        stages: list[list[str]],
        list_inactive: Callable[[Spec], list[str]] = lambda spec: [],
    ) -> None:
        self.spec = spec
        self.list_inactive = list_inactive
        lists = {key: value for key, value in flatten_spec(spec) if isinstance(value, list)}
        self.stages: list[dict[str, list[Any]]] = []  # each stage's candidates by dotted key
        self.candidates: dict[str, list[Any]] = {}
        for patterns in stages:
            stage = {key: values for key, values in lists.items() if matches_any(key, patterns)}
            self.stages.append(stage)
            self.candidates |= stage
        for key, values in self.candidates.items():
            if not values:
                raise InputError(f"model.{key} has no value to try")
        self.first_candidates = {key: values[0] for key, values in self.candidates.items()}

    @property
    def max_trials(self) -> int:
        """The number of specs that `run` evaluates if every setting has an effect."""
        trial_count = 1
        for stage in self.stages:
            combination_count = math.prod(len(values) for values in stage.values())
            trial_count += combination_count - 1  # the best spec so far is among the combinations
        return trial_count

    def fill(self, values: dict[str, Any]) -> Spec:
        """Return a spec with one value per setting: that in `values`, or the first candidate."""
        return self.pin(self.first_candidates | values)

    def pin(self, values: dict[str, Any]) -> Spec:
        """Return a copy of the spec with only the dotted keys in `values` fixed."""
        spec = copy.deepcopy(self.spec)
        for key, value in values.items():
            *parents, name = key.split(".")
            section = spec
            for parent in parents:
                section = section[parent]
            section[name] = value
        return spec

    def iterate_candidates(self) -> Iterator[Spec]:
        """Yield specs that, between them, hold every candidate at least once."""
        yield self.fill({})
        for stage in self.stages:
            for key, values in stage.items():
                for value in values:
                    yield self.fill({key: value})

    def run[T](
        self, evaluate: Callable[[Spec, Trial[T] | None], Job[tuple[float, T]]]
    ) -> Job[Trial[T]]:
        """Find the earliest trial with the lowest error. A stage's trials run together.

        `evaluate` maps a spec and the best trial of the earlier stages to (error, result).
        """
        best = None
        best_values = self.first_candidates
        evaluated = []
        for stage in [{}, *self.stages]:  # the empty stage evaluates the first candidates
            pending = []
            for combination in product(*stage.values()):
                values = best_values | dict(zip(stage, combination, strict=True))
                effective = self._drop_inactive(values)
                if effective not in evaluated:
                    evaluated.append(effective)
                    pending.append(values)
            outcomes = yield from gather_jobs(
                evaluate(self.fill(values), best) for values in pending
            )
            for values, (error, result) in zip(pending, outcomes, strict=True):
                if best is None or error < best.error:
                    best = Trial(self.fill(values), error, result)
                    best_values = values
        assert best is not None
        return best

    def _drop_inactive(self, values: dict[str, Any]) -> dict[str, Any]:
        inactive = self.list_inactive(self.fill(values))
        return {key: value for key, value in values.items() if not matches_any(key, inactive)}
