"""L-BFGS on a batch of independent problems.

Each problem has its own history, step size and stopping test. A call of `step` evaluates one trial
point for every problem, so one problem can backtrack while the others advance. The search direction
uses the compact form of Byrd, Nocedal and Schnabel (1994), which has no loop over the history.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .optimizers import ITERATIONS_PER_EPOCH, LBFGS

#: Maps (problems, parameters) points to their (problems,) losses and their gradients. A point that
#: cannot be evaluated has a loss of NaN.
LossFunction = Callable[[Tensor], tuple[Tensor, Tensor]]

#: The number of past evaluations whose steps estimate the curvature.
HISTORY_SIZE = 40
#: A step must gain this fraction of what the slope predicts (Armijo's condition).
MIN_GAIN_FRACTION = 1e-4
#: The range of the factor by which a rejected step is shortened.
BACKTRACKING_RANGE = (0.1, 0.5)
#: A line search fails after this many rejected steps, which ends the epoch.
MAX_REJECTIONS = 12
#: The first steps know little of the curvature, so a small gain there does not end the epoch.
WARM_UP_STEPS = 5
#: A step enters the history only if its cosine with the gradient's change exceeds this.
MIN_CURVATURE_COSINE = 1e-8
#: After a step along which the loss is not convex, the next step is this many times longer.
EXPANSION_FACTOR = 4.0


@dataclass
class LBFGSState:
    """The state of L-BFGS. The first dimension of each tensor is the problem.

    Attributes:
        point: (problems, parameters) the best point so far, with its `loss` and `gradient`.
        steps: (problems, history, parameters) a ring buffer of past steps. A step that was
            rejected, or along which the loss is not convex, is stored as zeros.
        gradient_changes: The change of the gradient over each of `steps`.
        curvatures: (problems, 1, history) the dot product of each step with its gradient change.
        inverse_products: (problems, history, history) the inverse of the matrix of those products
            for all pairs of a step and a change that is not older, with zeros for the zero steps.
        scale: The multiple of the identity that approximates the inverse Hessian.
        step_size: The fraction of the quasi-Newton step to try next.
        iteration_count: The accepted steps in the current epoch.
        rejection_count: The rejected steps since the last accepted one.
        curve: (problems, 1 + epochs) the loss that the first epoch must improve on, then that after
            each of `epoch_count` epochs.
    """

    point: Tensor
    loss: Tensor
    gradient: Tensor
    steps: Tensor
    gradient_changes: Tensor
    curvatures: Tensor
    inverse_products: Tensor
    scale: Tensor
    step_size: Tensor
    iteration_count: Tensor
    rejection_count: Tensor
    evaluation_count: Tensor
    epoch_count: Tensor
    curve: Tensor
    is_running: Tensor
    next_slot: int = 0

    @classmethod
    def from_point(
        cls, point: Tensor, is_warm: Tensor, compute_loss: LossFunction, settings: LBFGS
    ) -> "LBFGSState":
        """Evaluate the starting points. A problem whose loss is not finite there does not run.

        Only a warm start, from a similar problem's solution, may stop after one epoch.
        """
        loss, gradient = compute_loss(point)
        curve = loss.new_full((len(loss), 1 + settings.max_epochs), torch.inf)
        curve[:, 0] = loss.where(is_warm, torch.inf)
        history = point.new_zeros(len(point), HISTORY_SIZE, point.shape[1])
        zeros = torch.zeros_like(loss, dtype=torch.long)
        return cls(
            point,
            loss,
            gradient,
            steps=history,
            gradient_changes=history.clone(),
            curvatures=point.new_zeros(len(point), 1, HISTORY_SIZE),
            inverse_products=point.new_zeros(len(point), HISTORY_SIZE, HISTORY_SIZE),
            scale=1 / gradient.abs().sum(1).clamp_min(1),
            step_size=torch.ones_like(loss),
            iteration_count=zeros,
            rejection_count=zeros,
            evaluation_count=zeros + 1,
            epoch_count=zeros,
            curve=curve,
            is_running=(loss + gradient.sum(1)).isfinite(),
        )

    def select(self, indices: Tensor) -> "LBFGSState":
        """Return the state of some of the problems."""
        tensors: dict[str, Any] = {
            name: value for name, value in vars(self).items() if isinstance(value, Tensor)
        }
        return replace(self, **{name: tensor[indices] for name, tensor in tensors.items()})

    def step(self, compute_loss: LossFunction, settings: LBFGS) -> None:
        """Evaluate one trial point for each problem, and move there or shorten the step."""
        step = (self._compute_direction() * self.step_size[:, None]).where(
            self.is_running[:, None], 0
        )
        trial_point = self.point + step
        loss, gradient = compute_loss(trial_point)
        gain = self.loss - loss
        predicted_gain = -(step * self.gradient).sum(1)
        is_accepted = (gain >= MIN_GAIN_FRACTION * predicted_gain.abs()) & self.is_running
        is_accepted &= (loss + gradient.sum(1)).isfinite()

        self._update_history(step, gradient - self.gradient, is_accepted)
        self.point = trial_point.where(is_accepted[:, None], self.point)
        self.gradient = gradient.where(is_accepted[:, None], self.gradient)
        self.loss = loss.where(is_accepted, self.loss)
        # The minimum of the parabola through the two losses and the slope at the start.
        factor = (predicted_gain / (2 * (predicted_gain - gain))).nan_to_num()
        self.step_size = (self.step_size * factor.clamp(*BACKTRACKING_RANGE)).where(~is_accepted, 1)

        self.evaluation_count = self.evaluation_count + self.is_running
        self.iteration_count = self.iteration_count + is_accepted
        self.rejection_count = (self.rejection_count + 1) * ~is_accepted
        is_epoch_end = self.is_running & (
            (self.iteration_count == min(ITERATIONS_PER_EPOCH, settings.iterations))
            | (
                is_accepted
                & (gain <= settings.least_gain)
                & (self.evaluation_count > WARM_UP_STEPS)
            )
            | (self.rejection_count >= MAX_REJECTIONS)
        )
        if is_epoch_end.any():
            self._end_epoch(is_epoch_end, settings)

    def _compute_direction(self) -> Tensor:
        """Multiply the negated gradient by the approximate inverse Hessian."""
        steps, changes = self.steps, self.gradient_changes
        gradient = self.gradient[:, None]
        first = gradient @ steps.mT @ self.inverse_products.mT
        residual = self.scale[:, None, None] * (gradient - first @ changes)
        second = (self.curvatures * first - residual @ changes.mT) @ self.inverse_products
        return -(residual + second @ steps)[:, 0]

    def _update_history(self, step: Tensor, change: Tensor, is_accepted: Tensor) -> None:
        curvature = (step * change).sum(1)
        change_norm = change.norm(dim=1)
        is_stored = is_accepted & (
            curvature > MIN_CURVATURE_COSINE * step.norm(dim=1) * change_norm
        )
        expanded_scale = (self.scale * EXPANSION_FACTOR).where(is_accepted, self.scale)
        self.scale = (curvature / change_norm.square()).where(is_stored, expanded_scale)

        slot = self.next_slot
        self.next_slot = (slot + 1) % HISTORY_SIZE
        change = change.where(is_stored[:, None], 0)
        self.steps[:, slot] = step.where(is_stored[:, None], 0)
        self.gradient_changes[:, slot] = change
        self.curvatures[:, 0, slot] = curvature.where(is_stored, 0)
        # The matrix is triangular in order of age, so the oldest step leaves its inverse with its
        # row and column, and the newest adds one column by block inversion.
        inverse = self.inverse_products
        inverse[:, slot] = 0
        inverse[:, :, slot] = 0
        column = -(change[:, None] @ self.steps.mT @ inverse.mT)[:, 0]
        column[:, slot] = 1
        inverse[:, :, slot] = column * curvature.reciprocal().where(is_stored, 0)[:, None]

    def _end_epoch(self, is_epoch_end: Tensor, settings: LBFGS) -> None:
        """Record the loss of the problems whose epoch ends, and stop those that gained little."""
        previous_loss = self.curve.gather(1, self.epoch_count[:, None])[:, 0]
        self.epoch_count = self.epoch_count + is_epoch_end
        recorded_loss = self.loss.where(is_epoch_end, previous_loss)
        self.curve = self.curve.scatter(1, self.epoch_count[:, None], recorded_loss[:, None])
        is_converged = previous_loss - self.loss <= settings.tolerance
        is_finished = is_converged | (self.epoch_count == settings.max_epochs)
        self.is_running = self.is_running & ~(is_epoch_end & is_finished)

        # After a failed line search, the next epoch restarts from steepest descent.
        has_failed = is_epoch_end & (self.rejection_count >= MAX_REJECTIONS)
        self.inverse_products = self.inverse_products * ~has_failed[:, None, None]
        self.step_size = self.step_size.where(~has_failed, 1)
        self.iteration_count = self.iteration_count * ~is_epoch_end
        self.rejection_count = self.rejection_count * ~is_epoch_end
