"""The general half works without the face half."""

import sys

import pytest

from .helpers import make_grouped_rows, run_process, write_csv

FACE_PACKAGES = {
    "album",
    "face_datasets",
    "face_models",
    "face_report",
    "faces",
    "features",
    "io",
    "predictor",
}
TABLE_WORKFLOW = """
import sys
import pandas
import ccnf_torch
from ccnf_torch import cli
from ccnf_torch.training import main

table = pandas.read_csv("table.csv")
model = ccnf_torch.CRFRegressor(model="linear", cv="none")
model.fit(table[["a", "b"]], table["target"], group=table["group"]).save("model.safetensors")
ccnf_torch.load("model.safetensors")(table)
sys.argv[1:] = ["data=table", "data.path=table.csv", "model=linear", "cv.inner=0", "out=run"]
main.main()
assert cli.main(["predict", "table.csv", "--model", "run", "-o", "out.csv"]) == 0
assert cli.main(["evaluate", "table.csv", "--model", "run"]) == 0
print(*{name.split(".")[1] for name in sys.modules if name.startswith("ccnf_torch.")})
"""


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_table_workflow_imports_no_face_module(tmp_path):
    write_csv(tmp_path / "table.csv", make_grouped_rows(12))
    result = run_process([sys.executable, "-c", TABLE_WORKFLOW], cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    packages = set(result.stdout.splitlines()[-1].split())
    assert "fitting" in packages and not packages & FACE_PACKAGES
