"""The requirements and capabilities of a run's components.

Each model, descriptor, edge and data set declares what it `needs` and what it `gives`. A run is
valid if every need of one component is given by another.
"""

from collections.abc import Callable, Collection
from enum import Enum


class Need(Enum):
    """A capability that one component gives and another needs. The value names it in messages."""

    NUMBERS = "labels that are numbers"
    CLASSES = "labels that are classes"
    FACES = "faces"
    TABLE = "a table"
    VECTORS = "feature vectors"
    CROPS = "the network's crops of faces"
    TWO_STAGES = "a cheap first descriptor in features.first"
    BATCHES = "an optimiser that takes random batches"
    GROUPS = "a group for each row"
    ORDER = "rows in order of time"
    EDGE_LIST = "a list of edges"
    POSITIONS = "a position for each row"


Needs = frozenset[Need]


def declare_needs[T](
    *, gives: Collection[Need] = (), needs: Collection[Need] = ()
) -> Callable[[T], T]:
    """A decorator that sets `gives` and `needs` on a function or a class.

    Examples:
        >>> @declare_needs(gives={Need.TABLE})
        ... def my_data(): ...
        >>> Need.TABLE in get_capabilities(my_data), get_needs(my_data)
        (True, frozenset())
    """

    def decorate(component: T) -> T:
        setattr(component, "gives", frozenset(gives))  # noqa: B010
        setattr(component, "needs", frozenset(needs))  # noqa: B010
        return component

    return decorate


def get_capabilities(component: object) -> Needs:
    """What a component declares that it provides."""
    return getattr(component, "gives", frozenset())


def get_needs(component: object) -> Needs:
    """What a component declares that it requires."""
    return getattr(component, "needs", frozenset())
