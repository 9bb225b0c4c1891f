import pytest

from tapwise.files.formats import read_recording
from tapwise.files.selection import pick, pick_primary

TEXT = (
    "time,Left Arm,x_re,x_im,beat,v,v,note\n0,1.5,1,2,0,3,4,a\n1,2.5,3,4,1,5,6,b\n2,1,0,0,0,2,2,c\n"
)


@pytest.fixture
def recording(table):
    return read_recording(table(TEXT))


@pytest.mark.parametrize("wanted", ["Left Arm", " left_arm ", "2", "2-2", ["LEFT ARM", "2"]])
def test_ways_to_name_a_column(recording, wanted):
    assert pick(recording, wanted)[:].tolist() == [1.5, 2.5, 1]


@pytest.mark.parametrize("wanted", ["x", "x_re,x_im", "x_im,x_re", "3-4"])
def test_a_pair_is_one_complex_signal(recording, wanted):
    assert pick(recording, wanted)[:].tolist() == [1 + 2j, 3 + 4j, 0]


def test_clocks_markers_text_and_references_are_not_primaries(recording):
    assert pick_primary(recording, besides=[5, 6]).names == ["Left Arm", "x"]


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ("leg", "no column called 'leg'; its columns are time, Left Arm, x_re"),
        ("0", "numbered from 1 to 8"),
        ("9", "numbered from 1 to 8"),
        ("v", "columns 6 and 7"),
        ("note", "line 2, column note: 'a' is not a number"),
    ],
)
def test_a_wrong_name(recording, wanted, message):
    with pytest.raises(ValueError, match=message):
        pick(recording, wanted)
