"""Registries of the components that a config or a checkpoint can name, such as models."""

import pkgutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

#: The components of each kind, by name. A string is the "module:attribute" path of one.
_COMPONENTS: dict[str, dict[str, Any]] = defaultdict(dict)


def register_parts(kind: str, components: Mapping[str, Any]) -> None:
    """Add components to the `Registry` of a kind, without importing the module that defines it."""
    _COMPONENTS[kind].update(components)


class Registry[T](MutableMapping[str, T]):
    """The components of one kind, by name. All instances with the same `kind` share their entries.

    An entry may be a "module:attribute" string, which is imported when it is looked up. Only code
    adds entries, so a config or a checkpoint can never name a module to import.

    Examples:
        >>> Registry("example", {"root": "math:sqrt"})["root"](9)
        3.0
    """

    def __init__(self, kind: str, components: Mapping[str, T | str] | None = None) -> None:
        self._components = _COMPONENTS[kind]
        self._components.update(components or {})

    def __getitem__(self, name: str) -> T:
        component = self._components[name]
        return pkgutil.resolve_name(component) if isinstance(component, str) else component

    def __setitem__(self, name: str, component: T | str) -> None:
        self._components[name] = component

    def __delitem__(self, name: str) -> None:
        del self._components[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._components)

    def __len__(self) -> int:
        return len(self._components)
