"""Selecting the top moments, with a penalty for proximity in time."""

from collections.abc import Collection, Sequence

import numpy as np

from .frame_scoring import ScoreScale
from .shots import Shot

#: The penalty for a pick at the same time as a selected pick, as a fraction of the smile scale.
PROXIMITY_PENALTY = 0.25
#: Gaps between picks are clipped to this, so that an overnight gap does not dominate the time axis.
MAX_GAP_SECONDS = 600


def choose_top(
    picks: Sequence[Shot], count: int, scale: ScoreScale, preferred: Collection[int] = ()
) -> list[Shot]:
    """Choose the best `count` picks, greedily.

    Picks are put in tiers by three tests, of which each only breaks the ties of the one before: in
    a preferred moment, not spoiled (by blur, exposure or a blink), and with faces. Within a tier
    the highest score is selected, after a penalty for being close in time to earlier choices.

    Args:
        picks: The pick of each moment, in the order taken.
        count: The maximum number of picks to choose.
        scale: The range of the model's scores.
        preferred: The numbers of the moments to choose before all others.
    """
    # False sorts first, so each entry names a drawback, and tier 0 is the best.
    keys = [(pick.moment not in preferred, pick.spoiled, pick.group.low is None) for pick in picks]
    tiers = sorted(set(keys))
    tier = np.array([tiers.index(key) for key in keys])
    scores = np.array([scale.compute_fraction(pick.group.low or 0) for pick in picks])
    position = _compute_time_positions(picks)
    is_available = np.ones(len(picks), bool)
    selected_picks = []
    for _ in range(min(count, len(picks))):
        candidates = np.flatnonzero(is_available & (tier == tier[is_available].min()))
        index = candidates[scores[candidates].argmax()]
        selected_picks.append(picks[index])
        is_available[index] = False
        # The penalty falls by a factor of e over 1/`count` of the event. A pick without a capture
        # time neither receives nor causes a penalty.
        proximity = np.exp(-count * np.abs(position - position[index]))
        scores -= PROXIMITY_PENALTY * np.nan_to_num(proximity)
    return selected_picks


def _compute_time_positions(picks: Sequence[Shot]) -> np.ndarray:
    """Return each pick's normalised capture time, from 0 to 1, or NaN if it has no time."""
    position = np.array([pick.frame.taken for pick in picks], float)
    timed_indices = np.flatnonzero(~np.isnan(position))
    timed_indices = timed_indices[position[timed_indices].argsort(kind="stable")]
    gaps = np.diff(position[timed_indices], prepend=position[timed_indices[:1]])
    elapsed = gaps.clip(0, MAX_GAP_SECONDS).cumsum()
    position[timed_indices] = elapsed / max(1, elapsed.max(initial=0))
    return position
