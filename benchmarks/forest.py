"""Tree ensembles on 100,000 rows, against ONNX Runtime on every core.

python benchmarks/forest.py [--device cpu] [--rows 100000] [--profile]

The models are fitted once to made-up data with 28 features, which needs the `peers` extra, and are kept in
the models' cache. Both sides take and give NumPy arrays.
"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime
from gpu_networks import print_profile
from models import CACHE
from timing import alternating, nothing, require_close

import anycl

FEATURES = 28
MODELS = ("random-forest", "xgboost", "lightgbm")


def fitted(name: str) -> bytes:
    """100 trees each: a forest grown in full for 3 classes, trees of depth 6, and trees of 31 leaves."""
    import lightgbm
    import onnxmltools
    import skl2onnx
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn.ensemble import RandomForestClassifier

    x = np.random.default_rng(0).standard_normal((5000, FEATURES), np.float32)
    y, declared = np.sin(x[:, :8]).sum(1) + x[:, 8] * x[:, 9], [("X", FloatTensorType([None, FEATURES]))]
    if name == "random-forest":
        forest = RandomForestClassifier(random_state=0).fit(x, np.digitize(y, [-1, 1]))
        model = skl2onnx.to_onnx(forest, x[:1], options={"zipmap": False}, target_opset=18)
    elif name == "xgboost":
        model = onnxmltools.convert_xgboost(xgboost.XGBRegressor(n_jobs=1).fit(x, y), initial_types=declared)
    else:
        booster = lightgbm.LGBMRegressor(n_jobs=1, verbosity=-1).fit(x, y)
        model = onnxmltools.convert_lightgbm(booster, initial_types=declared)
    return model.SerializeToString()


def compare(path: Path, device: anycl.Device, options: argparse.Namespace) -> None:
    model, peer = anycl.load(path, device=device), onnxruntime.InferenceSession(path)
    feeds = {"X": np.random.default_rng(1).standard_normal((options.rows, FEATURES), np.float32)}
    error = require_close(path.stem, [*model.run(feeds).values()][-1], peer.run(None, feeds)[-1], 1e-5)
    contenders = {
        "ours": (lambda: model.run(feeds), nothing),
        "peer": (lambda: peer.run(None, feeds), nothing),
    }
    ours, theirs = alternating(contenders, rounds=3, pause=0.05).values()
    print(
        f"{path.stem:14} {ours * 1e3:8.2f} {theirs * 1e3:8.2f} {theirs / ours:6.2f} {error:6.0e}", flush=True
    )
    if options.profile:
        print_profile(model, feeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--profile", action="store_true", help="print where our time goes")
    options = parser.parse_args()
    device = anycl.get_device(options.device)
    print(f"Device: {device.name}\n{'model':14}  ours ms   ORT ms  speed  error")
    for name in MODELS:
        if not (path := CACHE / f"{name}.onnx").exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            path.write_bytes(fitted(name))
        compare(path, device, options)


if __name__ == "__main__":
    main()
