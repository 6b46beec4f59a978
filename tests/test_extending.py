"""A new descriptor, edge or data set needs its code, one YAML file and one registry entry."""

import shutil
from dataclasses import dataclass

import pytest
import torch

import ccnf_torch
from ccnf_torch.core.needs import Need, declare_needs
from ccnf_torch.crf import DenseEdge
from ccnf_torch.datasets import DATASETS, Dataset
from ccnf_torch.datasets.base import TableColumns
from ccnf_torch.features import DESCRIPTORS
from ccnf_torch.features.base import Descriptor, Side, aligned_face
from ccnf_torch.models.edges import EDGES
from ccnf_torch.samples import Samples
from ccnf_torch.training import overrides

from .helpers import make_group_photo, read_column, read_csv, train, write_csv


class RowMeans(Descriptor):
    def __init__(self, side: Side) -> None:
        self.size = side

    def __call__(self, faces):
        return aligned_face(faces, self.size).mean(3).flatten(1)


@dataclass(frozen=True)
class ConstantEdge(DenseEdge):
    weight: float

    def weights(self, nodes, block):
        return block.new_full((*block.shape, block.shape[1]), self.weight, dtype=torch.float64)


@declare_needs(gives={Need.TABLE, Need.NUMBERS, Need.GROUPS})
def load_moods(groups: int) -> Dataset:
    group = torch.arange(6 * groups) // 6
    y = torch.randn(groups).double()[group] + 0.2 * torch.randn(len(group))
    samples = Samples((y + torch.randn(len(y)))[:, None], group, y)
    columns = TableColumns(features=["hint"], time=None, node=None)
    return Dataset(samples, list(map(str, group.tolist())), columns=columns)


@pytest.fixture
def config_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(overrides, "CONFIGS", shutil.copytree(overrides.CONFIGS, tmp_path / "conf"))
    return overrides.CONFIGS


def test_custom_descriptor(config_directory, tmp_path, monkeypatch):
    monkeypatch.setitem(DESCRIPTORS, "rows", RowMeans)
    (config_directory / "features/rows.yaml").write_text("{type: rows, side: 16}")

    rows = [["image", "x1", "y1", "x2", "y2", "intensity"]]
    for index in range(4):
        make_group_photo().rotate(index).save(tmp_path / f"{index}.jpg")
        rows += [[f"{index}.jpg", 50, 50, 150, 170, 3], [f"{index}.jpg", 240, 50, 360, 200, 0]]
    labels = f"data.path={write_csv(tmp_path / 'labels.csv', rows)}"
    train(tmp_path / "run", "features=rows", "model=svr", "data=photos", labels, "cv=none")
    scores = ccnf_torch.load(tmp_path / "run")(make_group_photo()).intensity
    assert scores.tolist() == pytest.approx([3, 0], abs=0.5)


@pytest.mark.slow
def test_custom_edge_and_dataset(config_directory, tmp_path, monkeypatch, ccnf):
    monkeypatch.setitem(EDGES, "constant", ConstantEdge)
    (config_directory / "edges/constant.yaml").write_text("constant: {type: constant, weight: 0.5}")
    monkeypatch.setitem(DATASETS, "moods", load_moods)
    (config_directory / "data/moods.yaml").write_text(
        "# @package _global_\ndefaults: [override /features: columns]\n"
        "data: {type: moods, groups: 40}"
    )

    run_directory = tmp_path / "run"
    metrics = train(run_directory, "edges=constant", "data=moods", "cv.inner=0")
    assert metrics["mse"] < 0.7 * metrics["mse_without_edges"]
    input_path = write_csv(tmp_path / "new.csv", [["group", "hint"], ["a", -2], ["b", 2]])
    output = ccnf("predict", input_path, "--model", run_directory)[1]
    low, high = read_column(read_csv(output), "prediction")
    assert low < 0 < high
