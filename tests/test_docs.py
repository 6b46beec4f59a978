"""The docs' examples, run page by page in a directory of sample files.

A block that needs a GPU, a cluster, licensed data or long training follows `<!-- not run: ... -->`.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from ccnf_torch.io.video import write_video

from .helpers import (
    ROOT,
    find_nearest_links,
    make_field,
    make_group_photo,
    make_grouped_rows,
    make_varied_portrait,
    read_csv,
    run_process,
    write_csv,
)
from .training.test_sequences import make_sequences

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
BLOCK = re.compile(r"(<!-- not run: [^\n]*\n)?```(python|sh)\n(.*?)```", re.S)


def parse_blocks(page):
    """The language and the code of each block that can be run."""
    matches = BLOCK.findall(page.read_text("utf-8"))
    return [(language, code) for skip, language, code in matches if not skip]


def list_code_blocks(page, language):
    return [code for block_language, code in parse_blocks(page) if block_language == language]


def run_commands(script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = run_process(["bash", "-exc", script], env=os.environ | {"PATH": path})
    assert result.returncode == 0, result.stderr[-2000:]


def list_pages(language):
    return [pytest.param(page, id=page.name) for page in PAGES if list_code_blocks(page, language)]


@pytest.fixture
def sample_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "train.py", tmp_path)
    make_group_photo().save("party.jpg")
    labels = [["image", "x1", "y1", "x2", "y2", "intensity"]]
    for directory in ("wedding", "faces/happy", "faces/angry"):
        Path(directory).mkdir(parents=True)
    for n in range(12):
        name = f"wedding/{n}.jpg"
        make_group_photo().rotate(n - 6).save(name)
        labels += [[name, 50, 50, 150, 170, 3], [name, 240, 50, 360, 200, 0]]
        make_varied_portrait("smiling", n).save(f"faces/happy/{n}.png")
        make_varied_portrait("serious", n).save(f"faces/angry/{n}.png")
    write_csv(Path("labels.csv"), labels)
    write_csv(Path("table.csv"), make_grouped_rows(20))
    write_csv(Path("series.csv"), make_sequences(4, 100))
    x, position, y = make_field(120, targets=2)
    y[::3, 0] = y[::4, 1] = np.nan
    write_csv(Path("nodes.csv"), [["a", "b", "target"], *np.c_[x, y[:, 0]]])
    write_csv(Path("edges.csv"), [["source", "target"], *find_nearest_links(position).T])
    header = ["a", "b", "east", "north", "price", "rent"]
    write_csv(Path("houses.csv"), [header, *np.c_[x, position, y]])
    write_video(Path("clip.mp4"), ((n / 30, make_group_photo()) for n in range(10)))


def check_readme(namespace):
    smiling, serious = namespace["faces"].intensity
    assert smiling > 2.5 > 1 > serious
    assert namespace["p"].mean.shape == (5,) and namespace["loss"].isfinite()


def check_albums(namespace):
    album = namespace["album"]
    assert len(namespace["table"]) == len(album.picks) >= 1 and len(album.shots) == 12
    assert len(list(Path("keepers").glob("*.jpg"))) == len(album.picks)


def check_crf(namespace):
    assert namespace["draws"].shape == (100, 7) and namespace["filled"].isfinite().all()
    assert namespace["given"].mean[0] == 2


def check_predicting(namespace):
    assert namespace["table"]["eyes"].tolist() == ["open", "open"]
    assert [len(result) for result in namespace["both"]] == [2, 2]
    assert namespace["frame"].track == [0, 1]


def check_tables(namespace):
    assert namespace["filled"]["prediction"].to_numpy() == pytest.approx(namespace["mean"])
    assert ((namespace["std"] > 0) == namespace["y"].isna()).all()


#: For each page with Python examples, a check of the variables that they define.
EXAMPLE_CHECKS = {
    "README.md": check_readme,
    "albums-and-video.md": check_albums,
    "crf.md": check_crf,
    "predicting.md": check_predicting,
    "tables.md": check_tables,
}


@pytest.mark.parametrize("page", list_pages("python"))
def test_python_examples(page, sample_files):
    namespace = {}
    for code in list_code_blocks(page, "python"):
        exec(code, namespace)
    EXAMPLE_CHECKS[page.name](namespace)


@pytest.mark.slow
@pytest.mark.parametrize("page", list_pages("sh"))
def test_commands(page, sample_files):
    run_commands("".join(list_code_blocks(page, "sh")))


@pytest.fixture
def run_tutorial(tmp_path, monkeypatch):
    """Run a tutorial in an empty directory, and return the namespace of its Python blocks."""
    monkeypatch.chdir(tmp_path)

    def run_tutorial(name):
        namespace = {}
        for language, code in parse_blocks(ROOT / "docs/tutorials" / name):
            if language == "python":
                exec(code, namespace)
            else:
                run_commands(code)
        return namespace

    return run_tutorial


@pytest.mark.slow
def test_culling_tutorial_selects_best_frames(run_tutorial):
    run_tutorial("culling.md")
    picks = {Path(row["image"]).name for row in read_csv(Path("ranking.csv")) if row["pick"] == "1"}
    assert picks == {"collins_2.jpg", "hopper_2.jpg", "together_2.jpg"}
    assert len(list(Path("keepers").glob("*_2.jpg"))) == len(list(Path("card").glob("*.xmp"))) == 2


@pytest.mark.slow
def test_map_tutorial_halves_error(run_tutorial):
    namespace = run_tutorial("maps.md")
    hidden = namespace["is_hidden"]
    alone, with_neighbours = (abs(error[hidden]).mean() for error in namespace["errors"].values())
    on_graph = abs(namespace["mean"] - namespace["price"])[hidden].mean()
    assert max(with_neighbours, on_graph) < alone / 2
    assert 0.85 < namespace["is_covered"][hidden].mean() < 0.95
    assert len(read_csv(Path("filled.csv"))) == len(hidden)


@pytest.mark.slow
def test_network_tutorial_edges_reduce_error(run_tutorial):
    namespace = run_tutorial("network.md")
    means = namespace["p"].alone, namespace["mean"], namespace["given"].mean
    alone, smoothed, given = ((mean - namespace["truth"]).square().mean() for mean in means)
    assert given < smoothed < alone / 2


@pytest.mark.slow
def test_denoise_example_outperforms_equal_weights(tmp_path):
    result = run_process([sys.executable, ROOT / "examples/denoise.py", tmp_path / "a.png"])
    noisy, plain, learned = map(float, re.findall(r"([\d.]+) dB", result.stdout))
    assert noisy + 10 < plain < learned - 1 and (tmp_path / "a.png").exists()


@pytest.mark.parametrize("page", PAGES + TUTORIALS, ids=lambda page: page.name)
def test_link_targets_exist(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
