"""The HTML page. Pictures and sounds are inside it, and every text is escaped."""

import base64
import io
from collections.abc import Mapping, Sequence

import jinja2
import numpy as np
import soundfile
from matplotlib.figure import Figure

import tapwise
from tapwise.files.recording import Array, Signals
from tapwise.report.summary import Summary

_AUDIBLE_RATES = (8000, 192_000)
_MOST_SOUND_SAMPLES = 1_440_000  # 30 seconds at 48 kHz
_PEAK = 0.9
_DOTS_PER_INCH = 130


def render(
    summary: Summary,
    notes: Sequence[str],
    figures: Mapping[str, Figure],
    sounds: Mapping[str, Array | Signals],
    code: str,
) -> str:
    """The page for any task: its summary, further notes, titled figures, sounds and Python."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tapwise.report", "."), autoescape=True
    )
    return environment.get_template("page.html").render(
        summary=summary,
        notes=dict.fromkeys([*notes, *summary.notes]),
        pictures={title: _picture(figure) for title, figure in figures.items()},
        players=_players(sounds, summary.rate),
        seconds_heard=summary.rate and min(summary.samples, _MOST_SOUND_SAMPLES) / summary.rate,
        code=code,
        version=tapwise.__version__,
    )


def _picture(figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=_DOTS_PER_INCH)
    return _embedded("image/png", png)


def _players(sounds: Mapping[str, Array | Signals], rate: float | None) -> dict[str, str]:
    """The start of the first channel of each sound, all at one gain so that they compare."""
    if not sounds or rate is None or not _AUDIBLE_RATES[0] <= rate <= _AUDIBLE_RATES[1]:
        return {}
    excerpts = {}
    for label, sound in sounds.items():
        excerpt = sound[:_MOST_SOUND_SAMPLES]
        if np.iscomplexobj(excerpt):
            return {}
        excerpts[label] = np.nan_to_num(excerpt.reshape(len(excerpt), -1)[:, 0])
    excerpts = {label: excerpt - excerpt.mean() for label, excerpt in excerpts.items()}
    peak = max(np.abs(excerpt).max() for excerpt in excerpts.values()) or 1
    players = {}
    for label, excerpt in excerpts.items():
        wav = io.BytesIO()
        soundfile.write(wav, excerpt * (_PEAK / peak), round(rate), "PCM_16", format="WAV")
        players[label] = _embedded("audio/wav", wav)
    return players


def _embedded(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
