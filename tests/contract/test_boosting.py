import json

import pytest

from tests.support.results import codes

SCRIPT = """
import sys, time
import numpy as np
import nbmonitor

X = np.random.default_rng(0).random((3000, 12))
y = X[:, 0] + X[:, 1] > 1
{imports}

def fit():
    return {model}.fit(X, y)

bare = fit().predict_proba(X)
with nbmonitor.monitor() as monitor:
    ends_at = time.monotonic() + 60
    while time.monotonic() < ends_at and not monitor.summary().findings:
        assert (fit().predict_proba(X) == bare).all()
assert not {{"torch", "tensorflow"}} & set(sys.modules)
import json; print(json.dumps(monitor.summary().to_dict()))
"""
LIBRARIES = {
    "xgboost": ("XGBoost", "XGBClassifier(n_estimators=1500, n_jobs=1)", 'device="cuda"'),
    "lightgbm": ("LightGBM", "LGBMClassifier(n_estimators=800, n_jobs=1, verbose=-1)", 'device="gpu"'),
    "catboost": ("CatBoost", "CatBoostClassifier(300, thread_count=1, verbose=0)", 'task_type="GPU"'),
}


@pytest.mark.parametrize("module", LIBRARIES)
def test_a_long_fit_on_the_cpu_beside_an_idle_gpu(module, needs, nvml, python, tmp_path):
    needs(module)
    name, model, setting = LIBRARIES[module]
    (tmp_path / "fit.py").write_text(SCRIPT.format(imports=f"import {module}", model=f"{module}.{model}"))
    summary = json.loads(python("fit.py").stdout)
    (found,) = summary["findings"]
    assert (found["code"], found["location"]["function"]) == ("gpu-unused", "fit")
    assert name in found["title"]
    assert setting in found["fix"]
    assert summary["runs"] == []


def test_pandas_work_and_a_short_fit_are_no_alarm(needs, nvml, python, tmp_path):
    needs("xgboost")
    (tmp_path / "prepare.py").write_text("""
import time, numpy as np, pandas as pd, xgboost
frame = pd.DataFrame(np.random.default_rng(0).integers(2, size=(2000, 3)))
xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(frame[[0, 1]], frame[2])
ends_at = time.monotonic() + 6
while time.monotonic() < ends_at:
    frame.groupby(0).mean()
""")
    python("-m", "nbmonitor", "run", "--json", "out.json", "prepare.py")
    assert codes(json.loads((tmp_path / "out.json").read_text())["findings"]) == []
