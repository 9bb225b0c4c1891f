import numpy as np
import pandas as pd

import tapwise as tw
from tapwise.jobs.identify import identify_files
from tapwise.synthetic.plants import narendra


def test_files_get_the_summary_the_simulation_and_the_model(tmp_path):
    u = np.random.default_rng(0).uniform(-2, 2, 400)
    pd.DataFrame({"u": u, "y": narendra(u)}).to_csv(tmp_path / "plant.csv", index=False)
    written = {"simulated": tmp_path / "run.csv", "save_model": tmp_path / "model.npz"}
    summary = identify_files(
        tmp_path / "plant.csv", column="y", nonlinear=True, **written
    ).as_dict()
    assert summary["fit_db"] > summary["linear_fit_db"] + 10
    assert "support vectors" in summary["notes"][0]
    simulated = pd.read_csv(written["simulated"])["y"]
    assert np.std(simulated - narendra(u)) < 0.1
    np.testing.assert_allclose(tw.load(written["save_model"]).apply(u), simulated, atol=1e-6)
