"""`tapwise.equalize` on files."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tapwise.files.recording import Array, Signals
from tapwise.files.selection import Wanted, listing, pick
from tapwise.jobs.run import FileRun, Progress, keywords
from tapwise.report.summary import Summary
from tapwise.tasks.equalization import Equalization, equalize
from tapwise.tasks.equalizer.link import stride_for

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The names of two columns that are plainly I and Q, in that order.
_PAIRS = (["i", "q"], ["re", "im"], ["real", "imag"])
_CLOSE_UP = 150


def equalize_files(
    received: Path,
    *,
    constellation: str,
    samples_per_symbol: int = 1,
    column: Wanted = None,
    training: Path | None = None,
    training_column: Wanted = None,
    rate: float | None = None,
    output: Path | None = None,
    report: Path | None = None,
    save_model: Path | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Summary:
    """Do what ``tapwise equalize`` does, with its options as arguments."""
    inputs, others = [received, training], [report, save_model]
    with FileRun("equalize", inputs, [output], others, force=force, progress=progress) as run:
        points = _points(constellation)
        sent = (
            pick(run.open(training or received), training_column)
            if training or training_column
            else None
        )
        same_file = sent is not None and sent.recording is run.open(received)
        x = run.read(received, column, rate, besides=sent.columns if sent and same_file else ())
        samples, code = joined(x, "received", "--column", picked=bool(column))
        known, sources = None, {"received": x}
        if sent is not None:
            known, known_code = joined(
                sent, "training", "--training-column", picked=bool(training_column)
            )
            code, sources["training"] = f"{code}, {known_code}", sent
            run.summary.reference_file, run.summary.reference_columns = (
                sent.recording.path,
                sent.names,
            )
        run.tell("Equalizing")
        result = equalize(
            samples, known, constellation=points, samples_per_symbol=samples_per_symbol
        )

        run.summary.columns = [", ".join(x.names)]
        run.summary.add(evm_db=result.evm_db, locked=result.locked, delay=result.delay)
        run.summary.add(carrier_offset=result.carrier_offset)
        run.summary.details.update(symbols=len(result.symbols), blind=result.blind)
        if not result.locked:
            run.summary.notes.append(
                "The symbols do not cluster at the points, so many decisions are wrong. Check "
                "--constellation and --samples-per-symbol; or there is too much noise."
            )
        elif result.blind:
            run.summary.notes.append(
                "With no training, the symbols may be shifted, and turned by a symmetry."
            )
        run.note_if_unwritten()
        run.save_model(save_model, result.model, x, None)
        run.rate = run.rate and run.rate / samples_per_symbol
        run.write_new(output, {"symbol": result.symbols, "decision": result.decisions})
        if report:
            options = keywords(constellation=points, samples_per_symbol=samples_per_symbol)
            figures = _figures(result, samples, run.rate)
            run.report(report, figures, signals=sources, call=f"tw.equalize({code}{options})")
    return run.summary


def _figures(
    result: Equalization, samples: Array, symbol_rate: float | None
) -> dict[str, "Figure"]:
    from tapwise.plots.cancellation import waveforms_and_spectra
    from tapwise.plots.identification import response

    spacing, symbols = result.model.samples_per_symbol, result.symbols
    # One sample for each symbol, at the symbols' power, so that the two compare.
    places = result.delay + spacing * np.arange(len(symbols))
    is_inside = (places >= 0) & (places < len(samples))
    before = np.where(is_inside, samples.take(places, mode="clip"), np.nan)
    before *= np.nanstd(symbols) / (np.nanstd(before) or 1)
    taps = spacing // stride_for(spacing)
    weights = result.model.weights if np.iscomplexobj(samples) else result.model.weights.real
    return {
        "Symbols and learning curve": result.plot(),
        "Before and after, at one sample a symbol": waveforms_and_spectra(
            {"before": before, "after": symbols}, symbol_rate, last=_CLOSE_UP
        ),
        f"Learned response of the forward filter, at {taps} tap{'s' * (taps > 1)} a symbol": (
            response(weights, 0, symbol_rate and symbol_rate * taps)
        ),
    }


def _points(text: str) -> str | list[complex]:
    """A name as it is, or a list of points as numbers."""
    if "," not in text:
        return text
    try:
        return [complex(word.replace(" ", "").replace("i", "j")) for word in text.split(",")]
    except ValueError:
        raise ValueError(
            f"--constellation takes a name, or points such as 1+1j,1-1j,-1, not {text!r}"
        ) from None


def joined(signals: Signals, name: str, option: str, *, picked: bool) -> tuple[Array, str]:
    """One signal, or I and Q made into one, and the Python that does the same."""
    values, names = signals[:], [each.strip().casefold() for each in signals.names]
    if values.ndim == 1:
        return values, name
    swapped = names[::-1] in _PAIRS
    is_pair = picked or swapped or names in (*_PAIRS, ["1", "2"])
    if len(names) > 2 or values.dtype.kind == "c" or not is_pair:
        raise ValueError(
            f"pick one signal of {signals.recording.path}, or its I and Q columns in that order, "
            f"with {option}; {listing(signals.recording)}"
        )
    i, q = (1, 0) if swapped else (0, 1)
    return values[:, i] + 1j * values[:, q], f"{name}[:, {i}] + 1j * {name}[:, {q}]"
