"""The findings of the FT-MCC paper that reproduce."""

from experiments.ft_mcc import METHODS, sparse_path_lengths, summarize_lengths, switched_path


def test_first_experiment():
    length, deviation, short, _ = summarize_lengths(sparse_path_lengths(3, 0.001, 20))
    assert 12 <= length <= 15 and short <= 0.05
    assert summarize_lengths(sparse_path_lengths(2, 0.001, 20))[2] >= 0.15
    assert summarize_lengths(sparse_path_lengths(3, 0.001, 80))[1] >= 1.5 * deviation


def test_second_experiment():
    excess = switched_path(METHODS["FT-MCC, σ = 4"][0], 0.05).excess_db
    assert excess <= -12
    for rival in ("FT-LMS", "FT-LMS, γ = 0.3", "SF-LMS", "GD-LMS"):
        assert excess <= switched_path(METHODS[rival][0], 0.05).excess_db - 10


def test_third_experiment():
    calm, stormy = (switched_path(METHODS["FT-MCC, σ = 4"][0], share) for share in (0, 0.5))
    assert stormy.deviation >= 3 * calm.deviation
