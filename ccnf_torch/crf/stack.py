"""Independent CRFs, each with its own α and β, evaluated as the groups of one graph.

The nodes are laid out in chunks of equal size. A chunk belongs to one CRF, so that CRF's parameters
broadcast over it.
"""

import torch
from torch import Tensor

from .field import GaussianField
from .gaussian import Gaussian
from .layer import GaussianCRF
from .precision import Precision


class StackedCRF:
    """The fixed graph of several CRFs of one target that have the same edges and form.

    Args:
        crf: One of the CRFs. Its parameters are not read after construction.
        group: (chunks · chunk size,) group ids, which ascend from each CRF to the next.
        **structure: The tensors that the edges read, as for a flat batch.
    """

    def __init__(self, crf: GaussianCRF, group: Tensor, **structure: Tensor | None) -> None:
        graph = crf.prepare(crf.alpha.new_zeros(len(group), crf.predictors), group, **structure)
        # The second call on the same values adds the eigenbasis solver, where it applies.
        self.weighted = graph.weigh(crf.edges, {}, crf.beta / crf.alpha.sum())
        self.layout = graph.layout
        self.form = crf.form

    def __call__(self, prediction: Tensor, alpha: Tensor, beta: Tensor) -> GaussianField:
        """Compute the joint Gaussian over all nodes, as a flat batch.

        Args:
            prediction: (chunks, chunk size, predictors).
            alpha: (chunks, predictors).
            beta: (chunks, edges).
        """
        chunk_size = prediction.shape[1]
        total_alpha = alpha.sum(1, keepdim=True)
        alone = (alpha / total_alpha)[:, None] @ prediction.mT
        alone = self.layout.gather(alone.view(-1, 1))
        # Sorting by group moves no node to another CRF's chunk, so α and β need no reordering.
        weights = 2 * torch.cat([total_alpha, beta], 1).T
        by_node = weights[..., None].expand(-1, -1, chunk_size).flatten(1)
        precision = Precision(self.weighted.laplacians, by_node[0], by_node[1:])
        is_smooth = self.form == "smooth"
        information = precision.multiply_vertex(alone) if is_smooth else None
        gaussian = Gaussian(self.weighted, precision, information)
        return GaussianField(
            gaussian, self.layout, alone.dtype, alone, None if is_smooth else alone
        )
