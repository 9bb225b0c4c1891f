"""What `AutoKernelFilter` holds for one output.

Regressors are rows of real numbers, as `real_parts` lays them out, and targets are complex, so
one compiled loop serves every type of signal.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tapwise.core.signals import Array

WINDOW = 2048
"""How many past samples are kept."""
FIRST_FIT = 8
"""How many samples are stored before there is a model."""

LONG, SHORT, LINEAR = range(3)


class Role(NamedTuple):
    """The model that an expert works on, and how fast it expects the weights to drift."""

    model: int
    drift: float


ROLES = (
    Role(LONG, 0.0),
    Role(LONG, 1e-3),
    Role(SHORT, 1e-2),
    Role(SHORT, 0.3),
    Role(LINEAR, 0.0),
    Role(LINEAR, 1e-4),
)

# Places in `State.counts` and `State.levels`.
STORED, JUDGED, STREAK = range(3)
MEAN, SPREAD, POWER = range(3)


@dataclass(slots=True)
class Model:
    """The features ``transform @ [1, z, κ]`` of a standardized regressor ``z``.

    ``κ[j] = exp(−|metric @ z − centres[:, j]|² / 2)``.
    """

    metric: Array
    centres: Array
    transform: Array


@dataclass(slots=True)
class Expert:
    """A Kalman filter on the weights of a model's first ``len(drift)`` features."""

    weights: Array
    covariance: Array
    """In units of the noise power, and before the step that `pending` stands for."""
    pending: Array
    """The vector whose outer product is still to be taken from `covariance`."""
    drift: Array


@dataclass(slots=True)
class Schedule:
    """When a model was last fitted, counted in stored samples, and how that went."""

    fitted_at: int = 0
    gap: int = FIRST_FIT
    fits: int = 0
    error: float = 0.0


@dataclass(slots=True)
class State:
    """Past samples in a ring, the models fitted to them, and the experts with their records."""

    rows: Array
    targets: Array
    trust: Array
    """The weight of each stored sample: 1, or less for an outlier."""
    origin: Array
    gain: Array
    """``z = (regressor − origin) · gain``; 0 for an entry that has been constant."""
    counts: Array
    levels: Array
    """The targets' mean and spread, and the power of the error in units of that spread."""
    losses: Array
    schedules: list[Schedule]
    review_at: int
    models: list[Model] = field(metadata={"grows": True})
    experts: list[Expert] = field(metadata={"grows": True})


def new_state(width: int) -> State:
    """The state before any learning, for regressors of `width` real numbers."""
    return State(
        rows=np.zeros((WINDOW, width)),
        targets=np.zeros(WINDOW, complex),
        trust=np.zeros(WINDOW),
        origin=np.zeros(width),
        gain=np.zeros(width),
        counts=np.zeros(3, np.int64),
        levels=np.array([0, 1, 0], complex),
        losses=np.zeros(len(ROLES)),
        schedules=[Schedule() for _ in range(3)],
        review_at=FIRST_FIT,
        models=[
            Model(np.zeros((0, width)), np.zeros((0, 0)), np.zeros((0, 1 + width)))
            for _ in range(3)
        ],
        experts=[
            Expert(np.zeros(0, complex), np.zeros((0, 0)), np.zeros(0), np.zeros(0)) for _ in ROLES
        ],
    )


def check(state: State) -> None:
    """Raise ``ValueError`` unless the arrays of a loaded state fit each other."""
    width = len(state.origin)
    sound = 0 <= state.counts[STORED] < state.review_at and state.counts.min() >= 0
    for model in state.models:
        axes, size = model.centres.shape
        sound &= model.metric.shape == (axes, width) and axes <= width
        sound &= len(model.transform) <= model.transform.shape[1] == 1 + width + size
    for expert, role in zip(state.experts, ROLES, strict=True):
        tracked = len(expert.drift)
        sound &= tracked <= len(expert.weights) == len(state.models[role.model].transform)
        sound &= expert.covariance.shape == (tracked, tracked) and len(expert.pending) == tracked
    if not sound:
        raise ValueError("the parts of its state do not fit each other")


def make_room_for_imaginary_parts(state: State) -> None:
    """Let a state that has seen real regressors go on with complex ones."""

    def spaced(values: Array) -> Array:
        return values.astype(complex).view(float)

    width = len(state.origin)
    state.rows, state.origin, state.gain = map(spaced, (state.rows, state.origin, state.gain))
    for model in state.models:
        constant, linear, gaussian = np.split(model.transform, [1, 1 + width], axis=1)
        model.metric = spaced(model.metric)
        model.transform = np.hstack([constant, spaced(linear), gaussian])
