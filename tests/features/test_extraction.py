import sys

import pytest
import torch

from ccnf_torch.faces import FaceFinder
from ccnf_torch.features import DESCRIPTORS, Pipeline, extraction
from ccnf_torch.features.cache import COUNTER_FILE
from ccnf_torch.io.images import read_photo

from ..helpers import make_group_photo, make_varied_portrait, run_process

MAIN_FACE_BOX = torch.full((1, 4), torch.nan)


def build_pipeline(device="cpu", **features):
    return Pipeline({"type": "yunet"}, {"type": "mesh"}, features or {"type": "lbp"}, device)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("CCNF_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("name", DESCRIPTORS)
def test_descriptor_satisfies_contract(name, device):
    pipeline = build_pipeline(device, type=name)
    photo = read_photo(make_group_photo())
    faces = pipeline.finder.find([photo, photo])
    x = pipeline.describe(faces)
    assert x.shape == (4, pipeline.descriptor.size) and x.dtype == torch.float32
    assert x.isfinite().all() and not x[0].equal(x[1])
    assert (x[1] - pipeline.describe(faces[3:])[0]).norm() < 0.02 * x[1].norm()
    assert pipeline.describe(faces[:0]).shape == (0, x.shape[1])


def test_cache_key_depends_on_content_and_settings(tmp_path, cache_directory, monkeypatch):
    path = tmp_path / "a.png"
    make_varied_portrait("smiling", 0).save(path)
    expected = extraction.extract_features(build_pipeline(), [path], MAIN_FACE_BOX).x
    with monkeypatch.context() as patch:
        patch.setattr(FaceFinder, "locate", None)  # another descriptor reuses the faces
        coarser = extraction.extract_features(
            build_pipeline(type="lbp", grid=2), [path], MAIN_FACE_BOX
        ).x
        assert coarser.shape == (1, 236)
        patch.setattr(extraction, "read_photo", None)
        assert extraction.extract_features(build_pipeline(), [path], MAIN_FACE_BOX).x.equal(
            expected
        )

    for entry in cache_directory.rglob("*.safetensors"):
        entry.write_bytes(entry.read_bytes()[:100])
    assert extraction.extract_features(build_pipeline(), [path], MAIN_FACE_BOX).x.equal(expected)
    make_varied_portrait("serious", 0).save(path)
    assert not extraction.extract_features(build_pipeline(), [path], MAIN_FACE_BOX).x.equal(
        expected
    )


def test_unwritable_cache_is_ignored(tmp_path, cache_directory):
    cache_directory.write_text("not a directory")
    path = tmp_path / "a.png"
    make_varied_portrait("smiling", 0).save(path)
    assert extraction.extract_features(build_pipeline(), [path], MAIN_FACE_BOX).x.sum() == 64 * 64


@pytest.mark.slow
def test_concurrent_jobs_share_cache(tmp_path, cache_directory):
    from concurrent.futures import ThreadPoolExecutor

    paths = [tmp_path / f"{index:02}.png" for index in range(40)]
    for index, path in enumerate(paths):
        make_varied_portrait("smiling", index).save(path)
    code = (
        "import sys, torch, pathlib; from ccnf_torch.features import Pipeline, extraction;"
        "paths = sorted(pathlib.Path(sys.argv[1]).glob('*.png'));"
        "p = Pipeline({'type': 'yunet'}, {'type': 'mesh'}, {'type': 'hrff'});"
        "boxes = torch.full((40, 4), torch.nan);"
        "print(extraction.extract_features(p, paths, boxes).x.sum().item())"
    )
    with ThreadPoolExecutor() as pool:
        jobs = list(pool.map(run_process, [[sys.executable, "-c", code, tmp_path]] * 2))
    cached = extraction.extract_features(
        build_pipeline(type="hrff"), paths, MAIN_FACE_BOX.expand(40, 4)
    ).x.sum()
    assert [float(job.stdout) for job in jobs] == pytest.approx([float(cached)] * 2)
    file_names = [file.name for file in cache_directory.rglob("*") if file.is_file()]
    file_names.remove(COUNTER_FILE)
    assert len(file_names) == 80
