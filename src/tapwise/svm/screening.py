"""What ordinary data needs before a least-squares fit: units, copied rows and outliers."""

import numpy as np
from scipy.spatial.distance import cdist

from tapwise.core.signals import Array

_TAIL = 0.01
# A table of so few distinct rows, each seen so often, is the whole population and not copies.
_FEW_ROWS, _OFTEN = 64, 5
_NEARLY_ALWAYS = 0.9
_BEYOND_COPIES, _NEAR, _BY_CHANCE = 16, 1e-3, 0.03
# A code for "missing", such as −9999, lies this many ranges of the other values beyond them.
_CODE_GAP = 10.0
_GLUT, _LEAST_OF_GLUT = 3, 200
_OUTLIER_DEVIATIONS = 6.0
_MEDIAN_TO_STD = 1.4826
_NEIGHBOURS = 10
_MOST_OUTLIERS = 0.15
_HARMFUL_SHARE = 0.2
_LUMP = 0.3


def standard_units(x: Array) -> tuple[Array, Array]:
    """The origin and the factor that standardize each column, unmoved by a few wild values.

    The factor of a constant column is 0.
    """
    ordered = np.sort(x, axis=0)
    cut = int(np.ceil(_TAIL * len(x))) if len(x) > _NEIGHBOURS else 0
    low, middle, high = ordered[cut], ordered[len(x) // 2], ordered[-1 - cut]
    low, high = _inside_codes(ordered, low, high)
    margin = np.where(high > low, high - low, np.inf)
    offsets = np.clip(x, low - margin, high + margin) - middle
    peak = abs(offsets).max(axis=0)
    varies = peak > 4 * np.finfo(float).eps * abs(middle) + np.finfo(float).tiny
    offsets /= np.where(varies, peak, 1.0)  # so that squaring neither overflows nor underflows
    spread = np.where(varies, offsets.std(axis=0) * peak, np.inf)
    return middle + offsets.mean(axis=0) * peak, 1 / spread


def _inside_codes(ordered: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Move each bound in if it is one value that stands far from a majority of varying ones."""
    columns, last = np.arange(ordered.shape[1]), len(ordered) - 1
    below, above = (ordered <= low).sum(axis=0), (ordered >= high).sum(axis=0)
    inner_low, inner_high = ordered[below.clip(max=last), columns], ordered[last - above, columns]
    has_majority = 2 * (below + above) < len(ordered)
    gap = np.where(has_majority & (inner_high > inner_low), inner_high - inner_low, np.inf)
    return (
        np.where(inner_low - low > _CODE_GAP * gap, inner_low, low),
        np.where(high - inner_high > _CODE_GAP * gap, inner_high, high),
    )


def without_copies(x: Array, y: Array) -> Array:
    """The indices of the rows that are left when copied rows count once.

    A row with a copy would validate itself. But rows also recur by nature, as with categorical
    features, and then their counts are information. Those are told by their targets, which do
    not always agree.
    """
    everything = np.arange(len(x))
    first, group, counts = _distinct(x)
    if len(first) == len(x) or len(first) <= min(_FEW_ROWS, len(x) / _OFTEN):
        return everything
    _, target, target_counts = _distinct(y)
    differs = target != target[first[group]]
    by_chance = 1 - np.sum((target_counts / len(y)) ** 2)
    if differs.sum() > (1 - _NEARLY_ALWAYS) * by_chance * (len(x) - len(first)):
        return everything
    mixed = np.bincount(group[differs], minlength=len(counts)) > 0
    return np.flatnonzero(mixed[group] | (first[group] == everything))


def without_near_copies(x: Array, y: Array) -> Array:
    """The same for copies that were rounded or jittered, as by a trip through a file.

    They lie side by side along any direction, and far closer together than other rows there.
    """
    rows = np.hstack([x, y])
    if len(rows) <= 2 * _BEYOND_COPIES:
        return np.arange(len(rows))
    origin, factors = standard_units(rows)
    rows = (rows - origin) * factors
    order = np.argsort(rows @ np.random.default_rng(0).standard_normal(len(origin)), kind="stable")
    rows = rows[order]
    gaps, usual = (abs(rows[step:] - rows[:-step]).max(axis=1) for step in (1, _BEYOND_COPIES))
    copies = order[1:][(gaps > 0) & (gaps < _NEAR * np.median(usual))]
    return np.delete(np.arange(len(rows)), copies if len(copies) > _BY_CHANCE * len(rows) else [])


def without_glut(y: Array, rng: np.random.Generator) -> Array:
    """The rows that are left when a target that most of them share is thinned out.

    Otherwise a small group of rows would hold too few of a rare class to show its shape.
    """
    _, group, counts = _distinct(y)
    excess = counts.max() - max(_GLUT * (len(y) - counts.max()), _LEAST_OF_GLUT)
    if excess <= 0:
        return np.arange(len(y))
    common = np.flatnonzero(group == counts.argmax())
    return np.delete(np.arange(len(y)), rng.choice(common, excess, replace=False))


def _distinct(rows: Array) -> tuple[Array, Array, Array]:
    """The first of each set of equal rows, the set of each row, and the size of each set."""
    _, first, group, counts = np.unique(row_keys(rows), True, True, True)
    return first, group, counts


def row_keys(rows: Array) -> Array:
    """A 64-bit number for each row, the same for equal rows."""
    keys = np.zeros(len(rows), np.uint64)
    for column in rows.T:  # a hash, as sorting whole rows is ten times slower
        keys ^= (column + 0.0).view(np.uint64)
        keys ^= keys >> np.uint64(32)
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    return keys


def outliers(z: Array, y: Array, surprise: Array, wild: Array) -> Array:
    """The rows whose studentized residual, `surprise`, stands out far and alone.

    A row stays if its neighbours in `z` are surprising too, as where the function is rough or
    the noise strong. The farther they are, the less their calm proves, unless the row is marked
    as having a `wild` feature. Outliers too mild to harm the fit stay as well.
    """
    if len(z) <= _NEIGHBOURS + 1:
        return np.empty(0, np.intp)
    # Where one value is common, as in counts or labels, it is normal for the rest to be far off.
    is_lumpy = _distinct(y)[2].max() > _LUMP * len(y)
    usual = np.sort(surprise)[-3] if is_lumpy else _MEDIAN_TO_STD * np.median(surprise)
    suspects = np.flatnonzero(surprise > _OUTLIER_DEVIATIONS * usual)
    least_harm = _HARMFUL_SHARE * np.sum(surprise**2)
    if np.sum(surprise[suspects] ** 2) <= least_harm:
        return suspects[:0]

    usual_reach = np.median(_neighbours(z, np.arange(0, len(z), 1 + len(z) // 64))[1])
    around, reach = _neighbours(z, suspects)
    remoteness = np.where(wild[suspects] | (reach <= usual_reach), 1, reach / (usual_reach or 1))
    calm = np.sort(surprise[around], axis=1)[:, -3]
    lonely = suspects[surprise[suspects] > _OUTLIER_DEVIATIONS * calm * remoteness]
    if np.sum(surprise[lonely] ** 2) <= least_harm or len(lonely) > _MOST_OUTLIERS * len(z):
        return lonely[:0]
    return lonely


def _neighbours(z: Array, rows: Array) -> tuple[Array, Array]:
    """The nearest other rows to each of `rows`, and the distance to the third of them."""
    distances = cdist(z[rows], z)
    distances[np.arange(len(rows)), rows] = np.inf
    nearest = np.argpartition(distances, (2, _NEIGHBOURS), axis=1)[:, :_NEIGHBOURS]
    return nearest, distances[np.arange(len(rows)), nearest[:, 2]]
