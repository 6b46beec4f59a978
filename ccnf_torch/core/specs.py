"""Building components from specs, the dictionaries by which configs and checkpoints name them.

In a spec such as `{type: hog, cell: 8}`, the type is looked up in a registry, so a file can
never name code to import. The other keys are the constructor's arguments, and are checked against
its annotations.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any

import msgspec

from ..errors import InputError

Spec = dict[str, Any]

Count = Annotated[int, msgspec.Meta(ge=1, le=4096)]
PositiveInt = Annotated[int, msgspec.Meta(ge=1)]
PositiveFloat = Annotated[float, msgspec.Meta(gt=0, le=1e300)]
NonNegativeFloat = Annotated[float, msgspec.Meta(ge=0, le=1e300)]
UnitInterval = Annotated[float, msgspec.Meta(ge=0, le=1)]

_get_signature = cache(inspect.signature)


def build_component[T](
    registry: Mapping[str, Callable[..., T]], spec: Spec, kind: str, **injected: Any
) -> T:
    """Build the component that `spec` describes. An invalid spec raises `InputError`.

    `kind` names it in error messages. `injected` arguments come from the data, are not validated,
    and are passed only if the constructor has a parameter of that name.

    Examples:
        >>> def square(side: Count) -> int:
        ...     return side**2
        >>> build_component({"square": square}, {"type": "square", "side": 3}, "shape")
        9
    """
    settings = {key: value for key, value in spec.items() if key != "type"}
    return call_with_settings(look_up_type(registry, spec, kind), settings, kind, **injected)


def look_up_type[T](registry: Mapping[str, T], spec: Spec, kind: str) -> T:
    """Return the entry of `registry` for the spec's type."""
    name = spec.get("type")
    if not isinstance(name, str) or name not in registry:
        raise InputError(f"{kind} type {name!r} is unknown; choose from {', '.join(registry)}")
    return registry[name]


def call_with_settings[T](
    function: Callable[..., T], settings: Spec, kind: str, **injected: Any
) -> T:
    """Call `function` with `settings`, validated as in `build_component`."""
    parameters = _get_signature(function).parameters
    injected = {name: value for name, value in injected.items() if name in parameters}
    setting_names = [name for name in parameters if name not in injected]
    arguments = {}
    for key, value in settings.items():
        if key not in setting_names:
            raise InputError(
                f"{kind} has no setting {key!r}; it has: {', '.join(setting_names) or 'none'}"
            )
        try:
            arguments[key] = msgspec.convert(value, parameters[key].annotation)
        except msgspec.ValidationError as error:
            raise InputError(f"{kind}.{key}={value!r} is not valid: {error}") from None
    for key in setting_names:
        if key not in settings and parameters[key].default is inspect.Parameter.empty:
            raise InputError(f"{kind} needs the setting {key!r}")
    return function(**arguments, **injected)
