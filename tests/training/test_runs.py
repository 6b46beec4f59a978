"""End-to-end training runs."""

import json
import resource
import shutil
import signal
import subprocess
import time

import pytest

from ccnf_torch.errors import InputError
from ccnf_torch.fitting.fitter import Fitter
from ccnf_torch.inference.checkpoint import load_checkpoint
from ccnf_torch.training.main import infer_choices
from ccnf_torch.training.run_directory import RunDirectory

from ..helpers import (
    ROOT,
    build_train_command,
    compose_test_settings,
    make_grouped_rows,
    read_csv,
    run_process,
    train,
    write_csv,
)


@pytest.fixture
def table_options(tmp_path):
    return "data=table", f"data.path={write_csv(tmp_path / 't.csv', make_grouped_rows())}"


@pytest.mark.slow
def test_default_run_metrics(tmp_path):
    result = run_process(build_train_command("model=ccnf", "features=hrff"), cwd=tmp_path)
    (run,) = (tmp_path / "checkpoints").iterdir()
    assert len(result.stdout.splitlines()) == 4
    assert "without edges" in result.stdout and str(run.relative_to(tmp_path)) in result.stdout
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["mse"] <= min(0.49, 0.96 * metrics["mse_without_edges"])
    assert metrics["correlation"] >= 0.855 and 0.86 <= metrics["coverage90"] <= 0.94
    assert len(read_csv(run / "predictions.csv")) == 1307


@pytest.mark.slow
def test_seed_determines_checkpoint(tmp_path, table_options):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        metrics = train(tmp_path / name, *table_options, "cv=none", f"seed={seed}")
    a, b, c = ((tmp_path / name / "model.safetensors").read_bytes() for name in "abc")
    assert a == b != c and list(metrics) == ["fit_seconds", "evaluations"]
    assert not (tmp_path / "a/predictions.csv").exists()


def test_existing_outputs_are_not_overwritten(tmp_path, table_options):
    train(tmp_path / "run", *table_options, "cv=none")
    with pytest.raises(InputError, match="holds a finished run"):
        train(tmp_path / "run", *table_options, "cv=none")
    (tmp_path / "predictions.csv").write_text("mine")
    with pytest.raises(InputError, match="would be overwritten"):
        train(tmp_path, *table_options, "cv=none")
    locked_directory = tmp_path / "busy"
    with (
        RunDirectory(locked_directory, {}).acquire({}),
        pytest.raises(InputError, match="another run"),
    ):
        train(locked_directory, *table_options, "cv=none")


def test_init_warm_starts_from_checkpoint(tmp_path):
    train(tmp_path, "init=smile-hrff", "cv=none", "optimizer.iterations=1")
    actual, start = (
        load_checkpoint(name).model.layer.theta.weight for name in (tmp_path, "smile-hrff")
    )
    assert 0 < (actual - start).norm() < 0.2 * start.norm()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=svm"], r"use data=folders\|ckplus"),
        (["data=jaffe", "model=ccnf"], r"numbers; .* or model=fisherface\|svm\|hybrid"),
        (["data=table", "features=hog"], r"features=hog needs faces; use data=open_groups\|photos"),
        (["data=table"], r"set data\.path"),
        (["edges=chain"], "edges=chain needs .*; use data=table"),
        (["data=table", "edges=graph"], r"needs data\.graph"),
        (
            ["model=ccrf", "model.regressor=none"],
            "none needs a table; use data=table",
        ),
        (["model=svr", "features=cnn"], "model=svr needs feature vectors; .* or model=ccnf$"),
        (["features=cnn"], "needs the photos"),
        (["devices=2"], "use optimizer=adam"),
        (["model.neurons=[10,0]"], r"model\.neurons=0 is not valid"),
        (["+model.nuerons=3"], "no setting 'nuerons'; it has: .*neurons"),
        (["model.penalties.theta=-1"], "not valid"),
        (["edges.similarity.delta=0"], "delta must be above 0"),
        (["seed=x"], "seed"),
        (["cv.folds=1"], "0, or 2 or more"),
        (["device=abacus"], "not available"),
        (["init=emotion"], "other features"),
    ],
)
def test_invalid_config_raises_before_writing(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", *overrides)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("override", ["model=tree", "colour=red", "seed=${nope}"])
def test_invalid_option_prints_no_traceback(tmp_path, override):
    result = run_process(build_train_command(override), cwd=tmp_path)
    assert result.returncode == 1 and result.stderr and "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_paper_experiment_config():
    config = compose_test_settings("experiment=paper", "model=ccrf")
    assert list(config["model"]["edges"]) == ["similarity"]
    assert [config["model"][key] for key in ("objective", "split")] == ["joint", "half"]


@pytest.mark.slow
def test_killed_run_resumes_from_finished_folds(tmp_path, table_options):
    options = *table_options, "model=svr", "cv.folds=8"
    process = subprocess.Popen(build_train_command(*options, f"out={tmp_path}/run"))
    fold_files = []
    while process.poll() is None and not fold_files:
        time.sleep(0.005)
        fold_files = list(tmp_path.glob("run/.progress/*/fold1.*"))
    process.kill()
    assert process.wait() == -signal.SIGKILL and not (tmp_path / "run/model.safetensors").exists()

    with pytest.MonkeyPatch.context() as patch:
        scored, tune = [], Fitter.tune
        patch.setattr(Fitter, "tune", lambda *a: scored.append(a[-1]) or tune(*a))
        resumed = train(tmp_path / "run", *options)
    assert scored and not {"fold0", "fold1"} & set(scored) and not fold_files[0].exists()
    assert resumed["mse"] == train(tmp_path / "whole", *options)["mse"]
    assert len(list(tmp_path.glob("run/folds/*"))) == 8


def test_restart_with_new_settings_discards_stale_folds(tmp_path, table_options, monkeypatch):
    options = *table_options, "model=svr", "cv.inner=0"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            Fitter, "tune", lambda *a, f=Fitter.tune: f(*a) if a[-1] != "final" else 1 / 0
        )
        train(tmp_path / "run", *options, "cv.folds=4")
    train(tmp_path / "run", *options, "cv.folds=2")
    assert sorted(file.stem for file in tmp_path.glob("run/folds/*")) == ["0", "1"]
    assert "inner validation" not in (tmp_path / "run/report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["basic", "joblib"])
def test_sweep_continues_after_failure_and_skips_finished_jobs(
    tmp_path, table_options, ccnf, launcher
):
    options = *table_options, "model=svr", "cv.inner=0"
    sweep = build_train_command(
        "-m", *options, "model.C=0.01,-1,1", f"hydra/launcher={launcher}", "out=s"
    )
    assert run_process(sweep, cwd=tmp_path).returncode == 1
    assert "Traceback" in (tmp_path / "s/1/error.txt").read_text()
    serial = train(tmp_path / "serial", *options, "model.C=1")
    assert json.loads((tmp_path / "s/2/metrics.json").read_text())["mse"] == serial["mse"]

    status, out, error = ccnf("compare", tmp_path / "s", "--plot", tmp_path / "s.png")
    assert status == 1 and "failed:" in error and "model.C=-1 is not valid" in error
    assert f"{serial['mse']:#.3g}" in out and "svr model.C=0.01" in out
    assert (tmp_path / "s.png").read_bytes().startswith(b"\x89PNG")
    assert run_process(sweep, cwd=tmp_path).stderr.count("finished already") == 2


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("sbatch"), reason="needs Slurm's packages")
def test_slurm_sweep_matches_serial_metrics(tmp_path, table_options):
    options = *table_options, "cv.inner=0"
    small = (f"hydra.launcher.{s}" for s in ("gpus_per_node=null", "cpus_per_task=1", "mem_gb=1"))
    sweep = build_train_command("-m", *options, "seed=0,1", "hydra/launcher=slurm", *small, "out=s")
    result = run_process([ROOT / "scripts/local_slurm.sh", *sweep], cwd=tmp_path, timeout=400)
    assert result.returncode == 0, result.stderr
    for seed in (0, 1):
        serial = train(tmp_path / f"serial{seed}", *options, f"seed={seed}")
        assert json.loads((tmp_path / f"s/{seed}/metrics.json").read_text())["mse"] == serial["mse"]


def test_init_implies_features():
    assert infer_choices(["init=smile", "data=photos"]) == {"features": "cnn_colour"}
    assert infer_choices(["init=emotion", "data=folders"]) == {
        "features": "cnn",
        "model": "softmax",
    }
    assert infer_choices(["init=smile-hrff"]) == {"features": "hrff"} and not infer_choices(
        ["init=null"]
    )


@pytest.mark.slow
def test_full_disk_preserves_finished_folds(tmp_path, table_options):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))  # too little for the report

    options = *table_options, "model=svr", "cv.inner=0"
    result = run_process(
        build_train_command(*options, "out=run"), cwd=tmp_path, preexec_fn=limit_file_size
    )
    assert result.returncode == 1 and "File too large" in result.stderr
    assert "Traceback" not in result.stderr and not (tmp_path / "run/report.html").exists()
    assert len(list(tmp_path.glob("run/.progress/*/fold?.pt"))) == 4
    assert "mse" in train(tmp_path / "run", *options) and not (tmp_path / "run/error.txt").exists()


@pytest.mark.parametrize("arguments", [["--cfg=job", "init=smile"], ["init=smile", "--cfg", "job"]])
def test_init_implies_features_beside_hydra_flags(arguments):
    assert "type: cnn_colour" in run_process(build_train_command(*arguments)).stdout
