"""The default settings in `conf/`, read without Hydra.

`CRFRegressor` may run inside the caller's own Hydra application, and is often fitted many times.
So it merges the files itself, and leaves only `overrides=` to Hydra.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from omegaconf import OmegaConf

from ..core.resources import CONFIGS
from ..errors import InputError

#: The first line of a file whose keys are at the top level, and not under its group's name.
GLOBAL_PACKAGE_HEADER = "# @package _global_"
#: The prefix of the config groups that `conf/combinations.yaml` declares.
COMBINATIONS_PREFIX = "combinations/"


class _Option(NamedTuple):
    """A config group's option: its layers, bases first, and its selections in other groups."""

    layers: list[Any]
    selections: dict[str, str]


@cache
def load_combinations() -> dict[str, dict[str, Any]]:
    """Return the settings in `conf/combinations.yaml`, by config group and option name."""
    declared: Any = OmegaConf.to_container(OmegaConf.load(CONFIGS / "combinations.yaml"))
    return {COMBINATIONS_PREFIX + group: options for group, options in declared.items()}


def load_defaults(choices: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Return the settings that `train.py` starts from, given the options of some config groups.

    Examples:
        >>> load_defaults({"data": ["table"], "edges": ["graph"]})["model"]["neurons"]
        10
    """
    root: Any = OmegaConf.to_container(OmegaConf.load(CONFIGS / "train.yaml"))
    _, *entries = root.pop("defaults")
    defaults = {key: name for entry in entries for key, name in entry.items()}
    selected = {group: [name] for group, name in defaults.items() if " " not in group}
    # An option can change the selection of any earlier group, unless the caller has chosen it.
    for group in reversed(selected):
        selected[group] = list(choices.get(group, selected[group]))
        for name in selected[group]:
            for other, selection in _load_option(group, name).selections.items():
                selected[other] = [selection]

    del root["hydra"]
    layers = [root | {"out": "unused"}]
    for key in defaults:
        group = key.removeprefix("optional ")
        for name in selected.get(group, []):
            layers += _load_option(group, name).layers
        if group.startswith(COMBINATIONS_PREFIX):
            name = "_".join(selected[part][0] for part in group.split("/")[1:])
            layers.append(load_combinations()[group].get(name, {}))
    settings: Any = OmegaConf.to_container(OmegaConf.merge(*layers), resolve=True)
    return settings


def _load_option(group: str, name: str) -> _Option:
    paths = {path.stem: path for path in (CONFIGS / group).glob("*.yaml")}
    if name not in paths:
        raise InputError(f"{group}={name} is unknown; choose from {', '.join(sorted(paths))}")
    text = paths[name].read_text("utf-8")
    settings: Any = OmegaConf.to_container(OmegaConf.create(text))
    option = _Option([], {})
    for entry in settings.pop("defaults", []):
        if isinstance(entry, str):
            base = _load_option(group, entry)
            option.layers.extend(base.layers)
            option.selections.update(base.selections)
        else:
            ((key, selection),) = entry.items()
            option.selections[key.removeprefix("override /")] = selection
    option.layers.append(settings if text.startswith(GLOBAL_PACKAGE_HEADER) else {group: settings})
    return option
