"""What `AutoKernelFilter` holds for one output.

Regressors are real, as `real_parts` lays them out, and targets are complex, so one compiled loop
serves every type of signal.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tapwise.core.signals import Array
from tapwise.kernel.algebra import padded

WINDOW = 2048
"""How many past samples are kept."""
FIRST_FIT = 8
"""How many samples are stored before there is a model."""
REVIEW_GAP = 128
"""The most samples between two looks at whether to fit again."""

MODELS = LONG, SHORT, LINEAR = range(3)


class Role(NamedTuple):
    """The model that an expert works on, and how far it expects the weights to move a sample."""

    model: int
    drift: float
    wander: float = 0.0
    """Further drift of the offset alone."""


ROLES = (
    Role(LONG, 0.0),
    Role(LONG, 1e-3),
    Role(LONG, 1e-4, wander=10.0),
    Role(SHORT, 1e-2),
    Role(SHORT, 0.3),
    Role(LINEAR, 0.0),
    Role(LINEAR, 1e-4),
)
STEADY = 0
"""The expert of the long model that expects no drift."""
LOCAL_NOISES = (0.003, 0.1)
"""Two more guesses correct the long model from neighbours, supposing this much noise in them."""
COLOUR_ORDER = 4
"""How many past errors are used to predict the next."""

# Places in `State.counts` and `State.levels`, which the compiled loop changes.
COUNTS = STORED, JUDGED, STREAK, IN_GAP = range(4)
MEAN, SPREAD, POWER, LINE_POWER, STALENESS = range(5)
# Rows of `Expert.weights` and `State.losses`: as of the last sample, and as of the last review.
FRESH, HELD = range(2)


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
    """Its lower half, in units of the noise power, before the step that `pending` stands for."""
    pending: Array
    """The vector whose outer product is still to be taken from `covariance`."""
    drift: Array


@dataclass(slots=True)
class Colour:
    """An autoregression on the errors of the blend."""

    errors: Array
    """The newest first, in the targets' units."""
    products: Array
    """The fading sums of their products, each in units of its variance."""
    weights: Array


@dataclass(slots=True)
class Search:
    """Which changes to a kernel to try next."""

    move: int = 0
    turning: bool = False


@dataclass(slots=True)
class Schedule:
    """When things are due or were last done, counted in stored samples."""

    filled: int = 0
    """How many samples have gone to fill the delay line."""
    review_at: int = FIRST_FIT
    searched_at: int = 0
    search_gap: int = FIRST_FIT
    long_at: int = 0
    short_at: int = 0
    neighbours_at: int = 0
    """When the neighbours' rest ends."""
    long_error: float = 0.0
    """The deviation of the errors of the long model when it was fitted, in the targets' units."""


@dataclass(slots=True)
class State:
    """Past samples in a ring, the models fitted to them, and the experts with their records."""

    rows: Array
    """Regressors, as columns."""
    targets: Array
    trust: Array
    """The weight of each stored sample: 1, or less for an outlier."""
    residuals: Array
    """What the long model, with `fitted` for weights, leaves of each standardized target."""
    origin: Array
    gain: Array
    """``z = (regressor − origin) · gain``; 0 for an entry that has been constant."""
    counts: Array
    levels: Array
    """The targets' mean and spread, then in those units the error powers of filter and line.

    Last comes the error power of the held blend over that of the output.
    """
    losses: Array
    colour: Colour
    schedule: Schedule
    searches: list[Search]
    fitted: Array = field(metadata={"grows": True})
    models: list[Model] = field(metadata={"grows": True})
    experts: list[Expert] = field(metadata={"grows": True})


def new_state(width: int) -> State:
    """The state before any learning, for regressors of `width` real numbers."""
    return State(
        rows=np.zeros((width, WINDOW)),
        targets=np.zeros(WINDOW, complex),
        trust=np.zeros(WINDOW),
        residuals=np.zeros(WINDOW, complex),
        origin=np.zeros(width),
        gain=np.zeros(width),
        counts=np.zeros(len(COUNTS), np.int64),
        levels=np.array([0, 1, 0, 0, 1], complex),
        losses=np.zeros((2, len(ROLES) + len(LOCAL_NOISES))),
        colour=Colour(
            np.zeros(COLOUR_ORDER + 1, complex),
            np.zeros((COLOUR_ORDER + 1, COLOUR_ORDER + 1), complex),
            np.zeros(COLOUR_ORDER, complex),
        ),
        schedule=Schedule(),
        searches=[Search() for _ in (LONG, SHORT)],
        fitted=np.zeros(0, complex),
        models=[
            Model(np.zeros((0, width)), np.zeros((0, 0)), np.zeros((0, 1 + width))) for _ in MODELS
        ],
        experts=[
            Expert(np.zeros((2, 0), complex), np.zeros((0, 0)), np.zeros(0), np.zeros(0))
            for _ in ROLES
        ],
    )


def check(state: State) -> None:
    """Raise ``ValueError`` unless the arrays of a loaded state fit each other."""
    width = len(state.origin)
    sound = state.counts.min() >= 0 and state.counts[STORED] < state.schedule.review_at
    sound &= state.schedule.filled >= 0
    sound &= len(state.fitted) == len(state.models[LONG].transform)
    for model in state.models:
        axes, size = model.centres.shape
        sound &= model.metric.shape == (axes, width) and axes <= width
        sound &= model.transform.shape[1] == 1 + width + size
        sound &= len(model.transform) <= padded(1 + width + size)
    for expert, role in zip(state.experts, ROLES, strict=True):
        tracked, features = len(expert.drift), len(state.models[role.model].transform)
        sound &= expert.weights.shape == (2, features) and tracked <= features
        sound &= tracked == padded(tracked)
        sound &= expert.covariance.shape == (tracked, tracked) and len(expert.pending) == tracked
    if not sound:
        raise ValueError("the parts of its state do not fit each other")


def make_room_for_imaginary_parts(state: State) -> None:
    """Let a state that has seen real regressors go on with complex ones."""

    def spaced(values: Array) -> Array:
        return values.astype(complex, order="C").view(float)

    width = len(state.origin)
    state.rows = spaced(state.rows.T).T
    state.origin, state.gain = spaced(state.origin), spaced(state.gain)
    for model in state.models:
        constant, linear, gaussian = np.split(model.transform, [1, 1 + width], axis=1)
        model.metric = spaced(model.metric)
        model.transform = np.hstack([constant, spaced(linear), gaussian])
