"""Maps of the predictions for a table whose rows have positions."""

from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure
from torch import Tensor

from ..models import Estimates
from .page import create_figure

#: The colour scale excludes this fraction of the values at each end, so outliers do not flatten it.
TAIL_FRACTION = 0.02
#: Marker areas, in square points.
TOTAL_MARKER_AREA = 20_000
MIN_MARKER_AREA = 1
MAX_MARKER_AREA = 30
MAX_POINTS = 100_000


def plot_maps(output: Estimates, y: Tensor, position: Tensor, names: list[str]) -> Figure:
    """Map the prediction, its `std` and its error, for the rows with a prediction and a label.

    `y` is (rows,). The first two columns of `position` are plotted, with the axis labels `names`.
    """
    rows = output.find_scored_rows(y).nonzero()[:, 0]
    stride = 1 + len(rows) // MAX_POINTS
    rows = rows[::stride]
    mean = output.mean[rows]
    std = output.std[rows]
    error = mean - y[rows]
    error_scale = CenteredNorm(0, _compute_trimmed_scale(error.abs()).vmax)
    panels = [
        ("prediction", mean, "viridis", _compute_trimmed_scale(mean)),
        ("std", std, "magma_r", _compute_trimmed_scale(std)),
        ("prediction − label", error, "coolwarm", error_scale),
    ]
    east, north = position[rows, :2].T
    area = min(MAX_MARKER_AREA, max(MIN_MARKER_AREA, TOTAL_MARKER_AREA / len(rows)))

    figure = create_figure(11, 3.8)
    for index, (title, values, colour_map, scale) in enumerate(panels, 1):
        axes = figure.add_subplot(1, len(panels), index, title=title)
        axes.set(xlabel=names[0], ylabel=names[1])
        axes.set_aspect("equal", adjustable="datalim")
        points = axes.scatter(
            east, north, s=area, c=values, cmap=colour_map, norm=scale, linewidths=0
        )
        figure.colorbar(points, shrink=0.85)
    return figure


def _compute_trimmed_scale(values: Tensor) -> Normalize:
    low, high = values.quantile(values.new_tensor([TAIL_FRACTION, 1 - TAIL_FRACTION])).tolist()
    return Normalize(low, high)
