import io

import numpy as np
import pytest

import tapwise as tw
from tapwise.plots.cancellation import before_and_after
from tapwise.plots.identification import response
from tapwise.synthetic.noises import white


def test_spectra_show_what_was_removed():
    time, x = np.arange(3000), white(3000, 0)
    figure = tw.cancel(x + np.sin(0.2 * np.pi * time), reference=x, rate=100).plot()
    before, after = figure.axes[1].lines
    assert after.get_xdata()[np.argmax(after.get_ydata())] == pytest.approx(10, abs=0.2)
    assert np.median(before.get_ydata() - after.get_ydata()) > 20


@pytest.mark.parametrize("signal", [np.ones(1), np.full(50, np.nan), 1j * white((9000, 8), 0)])
def test_awkward_signals_are_drawn(signal):
    figure = before_and_after(signal, signal)
    figure.savefig(io.BytesIO(), dpi=20)
    assert len(figure.axes) == (12 if signal.ndim == 2 else 2)


def test_the_response_is_drawn_at_its_lags():
    impulse, frequency = response(np.array([0.5, 0.5]), first_lag=-1).axes
    assert impulse.lines[0].get_xdata().tolist() == [-1, 0]
    assert frequency.lines[0].get_ydata()[0] == pytest.approx(0)
    assert len(response(np.zeros((3, 2, 2), complex)).axes[0].lines) == 4


def test_rows_take_the_names_of_their_columns_as_plain_text():
    signal, names = np.random.default_rng(0).normal(size=(50, 2)), ["abd1", r"$\cost$"]
    figure = before_and_after(signal, signal, names=names)
    figure.draw_without_rendering()
    assert [axes.get_ylabel() for axes in figure.axes[::2]] == names


def test_a_name_that_the_font_cannot_draw_gives_way_to_a_number():
    figure = before_and_after(white((50, 2), 0), white((50, 2), 1), names=["µV é", "温度"])
    assert [axes.get_ylabel() for axes in figure.axes[::2]] == ["µV é", "signal 2"]


def test_paths_take_their_names_as_plain_text():
    names = ["_a to y", r"$\cost$ to y"]
    figure = response(white((4, 2), 0), names=names)
    figure.draw_without_rendering()
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == names
