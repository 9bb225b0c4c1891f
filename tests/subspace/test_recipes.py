import numpy as np

from examples import eeg_eye_artefacts, foetal_heartbeat


def test_eye_movements_leave_the_eeg_and_the_rest_stays(shared):
    channels = np.load(shared / "data" / "eeg_26ch.npy")[:, :25].astype(float)
    moving = eeg_eye_artefacts.eye_movements(channels[:, 22:])
    clean = eeg_eye_artefacts.remove_artefact(channels, moving, slice(7500))
    before, after, moving = channels[7500:, 0], clean[7500:, 0], moving[7500:]
    assert before[moving].var() > 4 * before[~moving].var()
    assert after[moving].var() < 1.3 * after[~moving].var()
    assert np.corrcoef(before[~moving], after[~moving])[0, 1] > 0.85


def test_every_beat_of_the_child_is_found(shared):
    table = np.loadtxt(shared / "data" / "foetal_ecg.csv", delimiter=",", skiprows=1)
    _, beats = foetal_heartbeat.child_trace(table[:, :8])
    np.testing.assert_allclose(beats, np.flatnonzero(table[:, 9]), atol=3)
