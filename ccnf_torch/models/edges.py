"""Construction of a model's edges from their specs, and the edges' data requirements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ..core.needs import Need, Needs
from ..core.specs import Spec, build_component
from ..crf import ChainEdge, DenseEdge, Edge, GraphEdge, GroupEdge, NeighbourEdge, SimilarityEdge
from ..errors import InputError

#: The class for each value of an edge's setting `type`.
EDGES: dict[str, Callable[..., Edge]] = {
    "similarity": SimilarityEdge,
    "group": GroupEdge,
    "chain": ChainEdge,
    "graph": GraphEdge,
    "neighbours": NeighbourEdge,
}
#: The data requirement for each field of `Nodes`.
FIELD_NEEDS = {"time": Need.ORDER, "edge_index": Need.EDGE_LIST, "coordinates": Need.POSITIONS}


def build_edges(specs: Mapping[str, Spec], types: Sequence[str] = ()) -> dict[str, Edge]:
    """Build the edges of `specs` by name, with one graph edge for each link type in `types`.

    Examples:
        >>> list(build_edges({"links": {"type": "graph"}}, types=["road", "rail"]))
        ['links: road', 'links: rail']
    """
    edges: dict[str, Edge] = {}
    for name, spec in specs.items():
        try:
            edge = build_component(EDGES, spec, f"edges.{name}")
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"edges.{name}: {error}") from None
        if types and isinstance(edge, GraphEdge) and edge.edge_type is None:
            for index, type_name in enumerate(types):
                edges[f"{name}: {type_name}"] = replace(edge, edge_type=index)
        else:
            edges[name] = edge
    return edges


def get_edge_needs(edge: Edge) -> Needs:
    """Get the data requirements of `edge`."""
    # `edge.needs` names the required fields of `Nodes`, and `edge.may_use` the optional ones.
    needs = {FIELD_NEEDS[name] for name in (*edge.needs, *edge.may_use) if name in FIELD_NEEDS}
    if isinstance(edge, DenseEdge):
        needs.add(Need.GROUPS)
    return frozenset(needs)


def collect_edge_needs(specs: Mapping[str, Spec]) -> Needs:
    """Collect the data requirements of all edges in `specs`."""
    return frozenset().union(*map(get_edge_needs, build_edges(specs).values()))
