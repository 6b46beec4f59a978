"""A run's settings, which are checked before any data is read."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from ..core.needs import Need, Needs, declare_needs, get_capabilities, get_needs
from ..core.specs import Count, Spec, look_up_type
from ..datasets import DATASETS
from ..datasets.pipelines import DESCRIPTORS
from ..errors import InputError
from ..fitting.candidates import build_candidates
from ..fitting.config import FitConfig
from ..fitting.optimizers import OPTIMIZERS
from ..fitting.search import Search
from ..models import MODELS, Task
from ..models.edges import build_edges, get_edge_needs

#: What the user types after `model=`, for the model types whose name is different.
MODEL_CHOICES = {"deep_ccnf": "ccnf"}
#: A task that any model can be built for, to check its settings before the data is read.
PLACEHOLDER_TASK = Task(inputs=1, classes=("a", "b"))


@declare_needs(gives={Need.VECTORS}, needs={Need.TABLE})
class Columns:
    """The choice `features=columns`, which uses a table's columns in place of a descriptor."""


class Config(FitConfig):
    """All the settings of a run. `conf/train.yaml` and its config groups explain each field."""

    preprocess: Spec
    features: Spec
    edges: dict[str, Spec]
    data: Spec
    detector: Spec
    landmarks: Spec
    logger: Spec
    threads: Count | None
    init: str | None
    pretrain: Spec | None
    out: str | int

    @property
    def has_faces(self) -> bool:
        """Whether the data's rows are faces, and not the rows of a table."""
        return Need.FACES in get_capabilities(DATASETS[self.data["type"]])

    def get_needs_by_edge(self) -> dict[str, Needs]:
        """Return each edge's needs by its choice, such as "edges=chain", even if it is unused."""
        # An edge's settings may be lists of candidates, so the edge is built from the first ones.
        with_candidates = {"edges": self.model.get("edges", self.edges)}
        first_candidates = Search(with_candidates, [["edges.*"]]).fill({})
        edges = build_edges(first_candidates["edges"])
        return {f"edges={name}": get_edge_needs(edge) for name, edge in edges.items()}

    def collect_structure_needs(self) -> Needs:
        """Return what all the edges together need of the data."""
        return frozenset().union(*self.get_needs_by_edge().values())


def parse_config(settings: dict[str, Any]) -> Config:
    """Validate a run's settings. An invalid value or an unmet need raises `InputError`."""
    try:
        config = msgspec.convert(settings, Config)
    except msgspec.ValidationError as error:
        raise InputError(f"a setting is not valid: {error}".replace("$.", "")) from None
    _check_needs(config)
    return config


def _check_needs(config: Config) -> None:
    components = {}
    capabilities: set[Need] = set()
    for group, registry in _get_registries().items():
        components[group] = look_up_type(registry, getattr(config, group), group)
        capabilities |= get_capabilities(components[group])
    if "first" in config.features:  # `features.first`, a cheap descriptor before the main one
        capabilities.add(Need.TWO_STAGES)

    for choice, needs in _iterate_needs(config, components):
        for need in Need:  # in a fixed order, so that the message is always the same
            if need in needs and need not in capabilities:
                raise InputError(f"{choice} needs {need.value}{_format_hint(need, components)}")


def _get_registries() -> dict[str, Mapping[str, Any]]:
    features: Mapping[str, Any] = ChainMap({"columns": Columns}, DESCRIPTORS)
    return {"model": MODELS, "features": features, "data": DATASETS, "optimizer": OPTIMIZERS}


def _iterate_needs(config: Config, components: dict[str, Any]) -> Iterator[tuple[str, Needs]]:
    for group, component in components.items():
        name = getattr(config, group)["type"]
        yield f"{group}={name}", get_needs(component)
    if "edges" in config.model:
        yield from config.get_needs_by_edge().items()
    if config.devices > 1:
        yield f"devices={config.devices}", frozenset({Need.BATCHES})
    for model in build_candidates(config, PLACEHOLDER_TASK):
        yield from model.further_needs().items()


def _format_hint(need: Need, components: dict[str, Any]) -> str:
    options = []
    for group, registry in _get_registries().items():
        names = [
            name for name, component in registry.items() if need in get_capabilities(component)
        ]
        if names:
            options.append(f"{group}={'|'.join(names)}")
    if need in get_needs(components["model"]):
        names = _list_compatible_models(components)
        is_already_chosen = any(MODELS[name] is components["model"] for name in names)
        if names and not is_already_chosen:
            options.append(f"model={'|'.join(names)}")
    return f"; use {', or '.join(options)}" if options else ""


def _list_compatible_models(components: dict[str, Any]) -> list[str]:
    # Needs that the user can meet without changing the data or the main descriptor count as met:
    # batches by choosing Adam, and two stages by adding `features.first`.
    capabilities = get_capabilities(components["data"]) | get_capabilities(components["features"])
    capabilities |= {Need.BATCHES}
    if Need.VECTORS in capabilities:
        capabilities |= {Need.TWO_STAGES}
    compatible = [name for name, model_class in MODELS.items() if model_class.needs <= capabilities]
    return [MODEL_CHOICES.get(name, name) for name in compatible]
