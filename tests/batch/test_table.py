from pathlib import Path

import pytest

from tapwise.batch.table import table_jobs
from tapwise.cli._tasks import find_tasks

PLAIN = "file,reference,rate,causal\né 1.wav,r/a.wav,250.5,yes\nb.wav,r/b.wav,,no\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", task="cancel", **shared):
        (tmp_path / "jobs.csv").write_bytes(text.encode(encoding))
        tasks = find_tasks()
        jobs = table_jobs(tmp_path / "jobs.csv", tasks, tasks.get(task), shared)
        return [job.values for job in jobs]

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN, "utf-8"),
        (PLAIN.replace(",", ";").replace("250.5", "250,5").replace("\n", "\r\n"), "utf-8-sig"),
        (PLAIN.replace(",", "\t").replace("/", "\\"), "utf-16"),
        (PLAIN.replace(",", " , ").replace("yes", "TRUE"), "cp1252"),
        ("Jobs, one file each\n\n" + PLAIN.replace("\n", "\n,,,\n") + "End of list\n", "utf-8"),
        (
            "sep=,\n" + PLAIN.replace("file,reference", '" File ",--Reference') + "# c.wav\n",
            "utf-8",
        ),
        (
            ",primary,reference,rate,causal,# who\n0,é 1.wav,r/a.wav,250.5,1,me\n1,b.wav,r/b.wav",
            "utf-8",
        ),
    ],
)
def test_forms_of_one_table(read, tmp_path, text, encoding):
    assert read(text, encoding) == [
        {
            "primary": tmp_path / "é 1.wav",
            "reference": tmp_path / "r/a.wav",
            "rate": 250.5,
            "causal": True,
        },
        {"primary": tmp_path / "b.wav", "reference": tmp_path / "r/b.wav"},
    ]


def test_the_command_line_fills_empty_cells(read):
    first, second = read(PLAIN, rate=8.0, causal=True, output=Path("out/*.flac"))
    assert (first["rate"], second["rate"], second["output"]) == (250.5, 8.0, Path("out/b.flac"))
    assert "causal" not in second


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,refrence\na.wav,b.wav", "line 1: 'refrence' is not an option; use task, file, col"),
        ("file,input\na.wav,b.wav", "two columns"),
        ("a.wav,b.wav", "needs a row of names"),
        ("file\n", "no jobs"),
        ("", "is empty"),
        ("file,output\na.csv,#N/A", "line 2, column output holds #N/A"),
        ("file,column\na.csv,x,y", "line 2 has a cell in a column without a name"),
        ('file,column\na.csv,"x\nb.csv,y', "line 2: a quote"),
        ("file,rate\n\n,5", "line 3 names no file"),
        ("file;rate\na.csv;8,000", "line 2, column rate: .* thousands"),
        ("file,causal\na.csv,maybe", "yes or no"),
        ("task,file\nidentify,a.csv", "must be cancel"),
    ],
)
def test_doubts_name_their_line(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_words_for_nothing_may_still_name_a_signal(read, tmp_path):
    (values,) = read("file,column,rate,reference,reference rate\na.csv,Na,4.000E+03,NA,n/a")
    assert values == {"primary": tmp_path / "a.csv", "column": ["Na"], "rate": 4000}


def test_an_option_of_another_task_is_not_dropped(read):
    with pytest.raises(ValueError, match="line 3: identify takes no causal"):
        read("task,file,causal\nidentify,a.csv,no\nidentify,b.csv,yes", task=None)
