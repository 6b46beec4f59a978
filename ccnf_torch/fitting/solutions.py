"""Starting a fit from the solution of a fit with similar settings on the same rows."""

from torch import Tensor

from ..core.specs import Spec
from ..models import Model
from ..models.stack import StackableModel
from .search import flatten_spec, matches_any

#: A model's fitted parameters, by name.
type Solution = dict[str, Tensor]

#: The settings that change neither the model's inputs nor the meaning of its parameters.
LOSS_SETTINGS = ("penalties.*", "objective")
#: The same holds for these, except for β and for the `context` features, which the edges define.
EDGE_SETTINGS = ("edges.*",)


def get_solution(model: Model) -> Solution:
    """Return the parameters that L-BFGS has fitted, or {} for a model that is fitted otherwise."""
    return dict(model.named_parameters()) if isinstance(model, StackableModel) else {}


def adapt_solution(solution: Solution, source: Spec, target: Spec) -> Solution:
    """Return the parameters of a fit of `source` that a fit of `target` can start from."""
    source_values = dict(flatten_spec(source))
    changed = [key for key, value in flatten_spec(target) if value != source_values.get(key)]
    changed = [key for key in changed if not matches_any(key, LOSS_SETTINGS)]
    if not changed:
        return solution
    # In the residual form α is the precision that the edges leave, so it depends on them strongly.
    if target.get("context") or target.get("form") == "residual":
        return {}
    if not all(matches_any(key, EDGE_SETTINGS) for key in changed):
        return {}
    # A β that has shrunk to 0 has no gradient left, and could not grow for another edge.
    return {name: value for name, value in solution.items() if "log_beta" not in name}
