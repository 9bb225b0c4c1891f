import pytest

from tapwise.files.outputs import Outputs


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_an_input_is_never_replaced_under_any_name(table, tmp_path, link):
    source = table("1")
    getattr(tmp_path / "other.csv", link)(source)
    with pytest.raises(ValueError, match="is an input"):
        Outputs([tmp_path / "other.csv"], inputs=[source], force=True)


def test_two_outputs_need_two_names(tmp_path):
    with pytest.raises(ValueError, match="two outputs"):
        Outputs([tmp_path / "a", tmp_path / "x" / ".." / "a"], force=True)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failure_leaves_earlier_outputs_and_nothing_else(table, tmp_path, failure):
    old, new = table("earlier"), tmp_path / "new.csv"
    with pytest.raises(failure), Outputs([old, new], force=True) as outputs:
        outputs.scratch(old).write_text("whole")
        outputs.scratch(new).write_text("ha")
        raise failure
    assert (list(tmp_path.iterdir()), old.read_text()) == ([old], "earlier")
