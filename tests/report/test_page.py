import base64
import io
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import soundfile

from tapwise.jobs.cancel import cancel_files
from tapwise.jobs.identify import identify_files

NAME = "<script>$\\x$ 'a\"</script>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.texts = [], {"img": [], "audio": []}, {}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        for name, value in attributes:
            if name in ("src", "href"):
                self.sources[tag].append(value)

    def handle_data(self, data):
        self.texts.setdefault(self.tags[-1] if self.tags else "", []).append(data)


@pytest.mark.parametrize(
    ("job", "figure", "players"), [(cancel_files, "reduction_db", 3), (identify_files, "fit_db", 2)]
)
def test_the_page_is_whole_safe_and_repeats_the_run(tmp_path, job, figure, players):
    u, noise = np.random.default_rng(0).standard_normal((2, 3000))
    y = np.roll(u, 2) + 0.1 * noise
    y[1000:1100] = np.nan
    source = tmp_path / "a & 'b'.csv"
    pd.DataFrame({NAME: y, "u": u}).to_csv(source, index=False)
    summary = job(source, reference_column="u", rate=8000, report=tmp_path / "page.html")

    page = Page(tmp_path / "page.html")
    assert "script" not in page.tags and NAME in page.texts["td"]
    assert [source[:14] for source in page.sources["img"]] == ["data:image/png"] * 3
    sounds = [base64.b64decode(source.partition(",")[2]) for source in page.sources["audio"]]
    assert [soundfile.info(io.BytesIO(sound)).frames for sound in sounds] == [3000] * players
    variables = {}
    exec(page.texts["code"][0], variables)
    assert getattr(variables["result"], figure) == summary.figures[figure][0]
