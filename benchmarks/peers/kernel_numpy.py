"""The published kernel filters in NumPy, following the papers' own algebra.

They are the peers in the speed benchmark and the oracles in the tests. Arrays are allocated once
and updated in place, and only the loop over samples is Python. Each function takes real rows of
regressors, real or complex targets and the settings of its class, and returns the outputs.
"""

import numpy as np


def _distances(centres, u):
    gaps = centres - u
    return np.einsum("ij,ij->i", gaps, gaps)


def _cross_distances(a, b):
    squares = np.einsum("ij,ij->i", a, a)[:, None] + np.einsum("ij,ij->i", b, b)
    return squares - 2 * a @ b.T


def _empty(x, d, room):
    return np.zeros((room, x.shape[1])), np.zeros(room, d.dtype), np.zeros_like(d), 0


def klms(x, d, *, width, step):
    rate, a, output = 0.5 / width**2, np.zeros_like(d), np.zeros_like(d)
    for n, u in enumerate(x):
        output[n] = y = np.exp(-rate * _distances(x[:n], u)) @ a[:n]
        a[n] = step * (d[n] - y)
    return output


def qklms(x, d, *, width, step, radius, budget, error_width=None):
    rate, (centres, a, output, m) = 0.5 / width**2, _empty(x, d, budget)
    for n, u in enumerate(x):
        distances = _distances(centres[:m], u)
        output[n] = y = np.exp(-rate * distances) @ a[:m]
        e = d[n] - y
        if error_width:
            e *= np.exp(-0.5 * (abs(e) / error_width) ** 2)
        if m and (distances[j := distances.argmin()] <= radius**2 or m == budget):
            a[j] += step * e
        else:
            centres[m], a[m], m = u, step * e, m + 1
    return output


def knlms(x, d, *, width, step, coherence, ridge, budget):
    rate, (centres, a, output, m) = 0.5 / width**2, _empty(x, d, budget)
    for n, u in enumerate(x):
        k = np.exp(-rate * _distances(centres[:m], u))
        output[n] = y = k @ a[:m]
        if m == 0 or (m < budget and k.max() <= coherence):
            centres[m], k, m = u, np.append(k, 1), m + 1
        a[:m] += step * (d[n] - y) / (ridge + k @ k) * k
    return output


def kap(x, d, *, width, step, coherence, ridge, order, budget):
    rate, (centres, a, output, m) = 0.5 / width**2, _empty(x, d, budget)
    rows, targets = np.zeros((order, budget)), np.zeros(order, d.dtype)
    loading = ridge * np.eye(order)
    for n, u in enumerate(x):
        rows[n % order, :m] = k = np.exp(-rate * _distances(centres[:m], u))
        output[n], targets[n % order] = k @ a[:m], d[n]
        if m == 0 or (m < budget and k.max() <= coherence):
            recent = np.arange(max(n + 1 - order, 0), n + 1)
            rows[recent % order, m] = np.exp(-rate * _distances(x[recent], u))
            centres[m], m = u, m + 1
        h = rows[:, :m]
        a[:m] += step * np.linalg.solve(h @ h.T + loading, targets - h @ a[:m]) @ h
    return output


def random_fourier_lms(x, d, *, frequencies, phases, step):
    frequencies, phases = 2 * np.pi * frequencies, 2 * np.pi * phases
    a, output, gain = np.zeros(len(phases), d.dtype), np.zeros_like(d), step * 2 / len(phases)
    for n, u in enumerate(x):
        z = np.cos(frequencies @ u + phases)
        output[n] = y = z @ a
        a += gain * (d[n] - y) * z
    return output


def _grow(inverse, m, q, novelty):
    """Border an inverse kernel matrix of size m."""
    inverse[:m, :m] += np.outer(q, q / novelty)
    inverse[m, :m] = inverse[:m, m] = -q / novelty
    inverse[m, m] = 1 / novelty


def _replace(matrix, j):
    """Move the last row and column to place j."""
    matrix[j] = matrix[-1]
    matrix[:, j] = matrix[:, -1]


def _shrink(inverse, j):
    inverse -= np.outer(inverse[j], inverse[j] / inverse[j, j])
    _replace(inverse, j)


def krls(x, d, *, width, threshold, budget):
    rate, (centres, a, output, m) = 0.5 / width**2, _empty(x, d, budget)
    inverse, p = np.zeros((budget, budget)), np.eye(budget)
    for n, u in enumerate(x):
        k = np.exp(-rate * _distances(centres[:m], u))
        output[n] = y = k @ a[:m]
        q = inverse[:m, :m] @ k
        if m < budget and (novelty := 1 - k @ q) > threshold:
            _grow(inverse, m, q, novelty)
            centres[m], a[m] = u, (d[n] - y) / novelty
            a[:m] -= a[m] * q
            m += 1
        else:
            pq = p[:m, :m] @ q
            gain = pq / (1 + q @ pq)
            p[:m, :m] -= np.outer(gain, pq)
            a[:m] += inverse[:m, :m] @ gain * (d[n] - y)
    return output


def ridge_krls(x, d, *, width, ridge, budget, sliding):
    rate, (centres, targets, output, m) = 0.5 / width**2, _empty(x, d, budget + 1)
    inverse = np.zeros((budget + 1, budget + 1))
    for n, u in enumerate(x):
        k = np.exp(-rate * _distances(centres[:m], u))
        q = inverse[:m, :m] @ k
        output[n] = q @ targets[:m]
        _grow(inverse, m, q, 1 + ridge - k @ q)
        centres[m], targets[m] = u, d[n]
        if m < budget:
            m += 1
            continue
        j = n % budget if sliding else (abs(inverse @ targets) / inverse.diagonal()).argmin()
        _shrink(inverse, j)
        centres[j], targets[j] = centres[m], targets[m]
    return output


def krlst(x, d, *, width, budget, forgetting, noise, jitter):
    rate, (centres, mean, output, m) = 0.5 / width**2, _empty(x, d, budget + 1)
    inverse, explained = np.zeros((2, budget + 1, budget + 1))  # K⁻¹ and K − Σ
    for n, u in enumerate(x):
        k = np.exp(-rate * _distances(centres[:m], u))
        q = inverse[:m, :m] @ k
        output[n] = y = q @ mean[:m]
        explained *= forgetting
        centres[m], mean[m] = u, y
        mean *= np.sqrt(forgetting)
        explained[m, :m] = explained[:m, m] = h = explained[:m, :m] @ q
        explained[m, m] = q @ h
        _grow(inverse, m, q, 1 + jitter - k @ q)
        m += 1
        p = np.append(k, 1 + jitter) - explained[m - 1, :m]
        gain = p / (noise + p[-1])
        mean[:m] += (d[n] - mean[m - 1]) * gain
        explained[:m, :m] += np.outer(gain, p)
        if m > budget:
            j, m = (abs(inverse @ mean) / inverse.diagonal()).argmin(), budget
            _shrink(inverse, j)
            _replace(explained, j)
            centres[j], mean[j] = centres[m], mean[m]
    return output


def _mixed(distances, rates, mixture):
    scales = np.exp(np.multiply.outer(-rates, distances))
    return (mixture @ scales.reshape(len(rates), -1)).reshape(distances.shape)


def _project(centres, a, x, d, owners, rates, mixture, step, ridge):
    support = sorted(set(owners))
    k = _mixed(_cross_distances(x, centres), rates, mixture)
    h, chosen = k[:, support], centres[support]
    system = h.T @ h + ridge * _mixed(_cross_distances(chosen, chosen), rates, mixture)
    system.flat[:: len(support) + 1] += 1e-10
    a[support] += step * np.linalg.solve(system, (d - k @ a) @ h)


def mkapa(x, d, *, widths, step, order, ridge, radius, tolerance, budget):
    rates, mixture = 0.5 / np.square(widths), np.ones(len(widths))
    (centres, a, output, m), window, owners = _empty(x, d, budget), [], []
    for n, u in enumerate(x):
        distances = _distances(centres[:m], u)
        output[n] = y = _mixed(distances, rates, mixture) @ a[:m]
        if m and (abs(d[n] - y) <= tolerance or distances[j := distances.argmin()] <= radius**2):
            continue
        if m < budget:
            centres[m], j, m = u, m, m + 1
        window, owners = [*window, n][-order:], [*owners, j][-order:]
        _project(centres[:m], a[:m], x[window], d[window], owners, rates, mixture, step, ridge)
    return output


def scmkapa(x, d, *, initial_widths, step, kernel_step, order, ridge, budget):
    rates = first = 0.5 / np.square(initial_widths)
    mixture, (centres, a, output, m) = np.eye(len(rates))[0], _empty(x, d, budget)
    window, owners, error_power, target_power, surprises, count = [], [], 0.0, 0.0, 0.0, 0
    apart = np.full((budget, budget), np.inf)
    for n, u in enumerate(x):
        distances = _distances(centres[:m], u)
        scales = np.exp(np.multiply.outer(-rates, distances))
        fits = scales @ a[:m]
        output[n] = y = mixture @ fits
        e, admit = d[n] - y, True
        xi = ridge + (3 * min(error_power / target_power, 1) if target_power else 0)
        error_power += 0.02 * (abs(e) ** 2 - error_power)
        target_power += 0.02 * (abs(d[n]) ** 2 - target_power)
        if n >= order:
            near = distances.argsort()[:order]
            gram = _mixed(_cross_distances(centres[near], centres[near]), rates, mixture)
            gram.flat[:: len(near) + 1] += xi
            h = mixture @ scales[:, near]
            r = max(xi, xi + 1 - h @ np.linalg.solve(gram, h))
            surprise = 0.5 * np.log(r) + abs(e) ** 2 / (2 * r)
            if count and surprise > surprises / count + 100:
                continue
            surprises, count = surprises + surprise, count + 1
            admit = surprise >= surprises / count

        slopes = -first[0] * mixture * (scales @ (a[:m] * distances))
        steepness = (np.vdot(fits, fits) + np.vdot(slopes, slopes)).real
        gain = 2 * kernel_step / max(1, 2 * kernel_step * steepness) * np.conj(e)
        rates = rates + first[0] * (gain * slopes).real
        rates = np.minimum(np.maximum(rates, first / 100), first * 100)
        mixture = np.maximum(mixture + (gain * fits).real, 0)
        mixture = mixture / mixture.sum() if mixture.any() else np.ones_like(rates) / len(rates)

        j = distances.argmin() if m else 0
        if m == 0 or (admit and distances[j] > 0):
            if m == budget:
                kernels = _mixed(apart.min(axis=1), rates, mixture)
                losses = abs(a) ** 2 * (1 - kernels**2)
                losses[owners] = np.inf
                j = losses.argmin()
                a[apart[j].argmin()] += a[j] * kernels[j]
            else:
                j, m = m, m + 1
            apart[j, : len(distances)] = apart[: len(distances), j] = distances
            centres[j], a[j], apart[j, j] = u, 0, np.inf
        window, owners = [*window, n][-order:], [*owners, j][-order:]
        _project(centres[:m], a[:m], x[window], d[window], owners, rates, mixture, step, xi)
    return output


def oracle(f):
    """The function of rows and targets that does what the filter `f` does.

    Widths and radii must be given, and a `RandomFourierLMS` must have drawn its waves.
    """
    name, settings = type(f).__name__, f.settings
    del settings["taps"]
    if name == "KLMS":
        del settings["budget"]
    elif name == "KAPA":
        settings["widths"] = [settings.pop("width")]
    elif name in ("SlidingKRLS", "BudgetKRLS"):
        settings["sliding"] = name == "SlidingKRLS"
    elif name == "RandomFourierLMS":
        settings = {"frequencies": f.dictionary.view(float), "phases": f.phases, "step": f.step}
    return lambda x, d: _FUNCTIONS[name](x, d, **settings)


_FUNCTIONS = {
    "KLMS": klms,
    "QKLMS": qklms,
    "KMCC": qklms,
    "KNLMS": knlms,
    "KAP": kap,
    "RandomFourierLMS": random_fourier_lms,
    "KRLS": krls,
    "SlidingKRLS": ridge_krls,
    "BudgetKRLS": ridge_krls,
    "KRLST": krlst,
    "KAPA": mkapa,
    "MKAPA": mkapa,
    "SCMKAPA": scmkapa,
}
