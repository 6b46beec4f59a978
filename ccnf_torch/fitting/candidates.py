"""Restricting a search to the candidates that are valid for the folds and the starting model."""

from ..core.specs import Spec
from ..errors import InputError
from ..models import Model, Task, build_model
from .config import FitConfig, FoldKind
from .search import Search, flatten_spec, matches_any

#: The settings that decide the shapes of a model's parameters, so a starting model fixes them.
SHAPE_SETTINGS = ("neurons", "preprocess.*")


def build_candidates(config: FitConfig, task: Task) -> list[Model]:
    """Build a model for each candidate value, so that an invalid value fails before any fit."""
    search = Search(config.model, config.search)
    return [build_model(spec, task) for spec in search.iterate_candidates()]


def build_search(config: FitConfig, task: Task, kind: FoldKind, start: Spec | None) -> Search:
    """Return the config's search, pruned for the fold `kind` and the starting model's spec."""
    search = Search(config.model, config.search)
    pinned = _pin_form(config, search, kind)
    if start is not None:
        pinned |= _pin_shape_settings(search, start)

    def list_inactive_settings(spec: Spec) -> list[str]:
        return build_model(spec, task).idle_settings()

    return Search(search.pin(pinned), config.search, list_inactive_settings)


def _pin_form(config: FitConfig, search: Search, kind: FoldKind) -> Spec:
    """Return `{"form": "smooth"}` if the search should skip the residual form, or else `{}`.

    Residual edges only propagate known labels. Held-out groups have none, and `objective=per_node`
    fits the CRF's mean, which residual edges leave unchanged.
    """
    is_per_node = search.fill({}).get("objective") == "per_node"
    if kind != "groups" and not is_per_node:
        return {}
    if "smooth" in search.candidates.get("form", []):
        return {"form": "smooth"}
    if kind == "groups" and config.model.get("form") == "residual" and config.cv.folds:
        raise InputError(
            "model.form=residual only passes on known labels, and a group that is held out "
            "has none; add cv.hold_out=nodes, or use model.form=smooth"
        )
    return {}


def _pin_shape_settings(search: Search, start: Spec) -> Spec:
    pinned = {
        key: value
        for key, value in flatten_spec(start)
        if key in search.candidates and matches_any(key, SHAPE_SETTINGS)
    }
    # `skip` adds a linear path beside the neurons. It must match even where it is not searched.
    if "skip" in search.spec:
        pinned["skip"] = start.get("skip", False)
    return pinned
