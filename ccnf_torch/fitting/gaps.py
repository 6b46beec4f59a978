"""Clustering labelled rows, so that held-out clusters resemble the gaps of unknown labels.

A row's depth is the number of links between it and the nearest labelled row. Scattered unknown
labels have a mean depth near 1, and a forecast horizon or a clouded region has a large one.
Validation and calibration hold out clusters that reach the same mean depth.
"""

__lazy_modules__ = ["scipy.sparse", "scipy.sparse.csgraph"]


import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from ..crf import ChainEdge, Edge, GraphEdge, NeighbourEdge, Nodes
from ..samples import Samples

HELD_OUT_FRACTION = 0.25
#: Clusters are large enough once they reach this fraction of the unknown rows' mean depth.
MIN_DEPTH_RATIO = 0.85


def cluster_like_gaps(samples: Samples, is_series: bool, min_count: int) -> Tensor | None:
    """Find the smallest clusters that, when held out, are as deep as the gaps of unknown labels.

    Returns (rows,) ids with at least `min_count` labelled clusters, or None if no unknown row is
    connected to a labelled row. A series is linked by time, other data by edges or positions.

    Examples:
        Every third label is unknown, so each row is held out alone.

        >>> y = torch.ones(30).where(torch.arange(30) % 3 != 1, torch.nan)
        >>> samples = Samples(torch.zeros(30, 1), torch.zeros(30).long(), y)
        >>> len(cluster_like_gaps(samples, is_series=True, min_count=4).unique())
        30
    """
    is_labelled = samples.labelled.numpy()
    if is_labelled.all():
        return None
    adjacency = _build_adjacency(samples, is_series)
    gap_depth = _compute_mean_depth(adjacency, is_labelled, ~is_labelled)
    if not gap_depth:
        return None

    generator = np.random.default_rng(0)
    clusters = torch.arange(len(samples))
    cluster_count = int(is_labelled.sum())
    while cluster_count > min_count:
        is_held_out = _sample_clusters(clusters.numpy(), is_labelled, generator)
        depth = _compute_mean_depth(adjacency, is_labelled & ~is_held_out, is_held_out)
        if depth >= MIN_DEPTH_RATIO * gap_depth:
            break
        cluster_count = max(cluster_count // 2, min_count)
        if is_series:
            clusters = split_into_blocks(samples, cluster_count)
        else:
            seeds = generator.choice(np.flatnonzero(is_labelled), cluster_count, replace=False)
            clusters = _assign_nearest_seed(adjacency, seeds)
    return clusters


def split_into_blocks(samples: Samples, block_count: int) -> Tensor:
    """Return (rows,) ids of blocks that are consecutive by group and time, and equal in labels."""
    if samples.time is None:
        by_time = torch.arange(len(samples))
    else:
        by_time = samples.time.argsort(stable=True)
    by_group_and_time = by_time[samples.group[by_time].argsort(stable=True)]
    return samples.runs(by_group_and_time, block_count)


def _build_adjacency(samples: Samples, is_series: bool) -> csr_array:
    edge: Edge = ChainEdge()
    if not is_series:
        edge = NeighbourEdge() if samples.edge_index is None else GraphEdge()
    nodes = Nodes(
        samples.group,
        time=samples.time,
        edge_index=samples.edge_index,
        coordinates=samples.position,
    )
    first, second, _ = edge.pairs(nodes)
    ends = nodes.order[first].numpy(), nodes.order[second].numpy()
    return csr_array((np.ones(len(first)), ends), shape=(len(samples), len(samples)))


def _compute_mean_depth(adjacency: csr_array, is_known: np.ndarray, is_hidden: np.ndarray) -> float:
    """Average the depth of the hidden rows that are connected to a known row. 0 if none is."""
    sources = np.flatnonzero(is_known)
    depth = dijkstra(adjacency, directed=False, indices=sources, min_only=True)[is_hidden]
    depth = depth[np.isfinite(depth)]
    return float(depth.mean()) if len(depth) else 0.0


def _sample_clusters(
    clusters: np.ndarray, is_labelled: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    ids = np.unique(clusters[is_labelled])
    selected = generator.choice(ids, max(1, int(HELD_OUT_FRACTION * len(ids))), replace=False)
    return is_labelled & np.isin(clusters, selected)


def _assign_nearest_seed(adjacency: csr_array, seeds: np.ndarray) -> Tensor:
    """Return each row's nearest seed row, or its own index if it is connected to none."""
    _, _, nearest = dijkstra(
        adjacency, directed=False, indices=seeds, min_only=True, return_predecessors=True
    )
    return torch.from_numpy(np.where(nearest < 0, np.arange(len(nearest)), nearest))
