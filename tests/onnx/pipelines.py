"""Fits scikit-learn, XGBoost and LightGBM models, exports them, and compares anycl with ONNX Runtime.

python -m tests.onnx.pipelines [NAME ...] [--device numpy]

Each model gets new rows, rows with missing values if it can take them, and rows that lie exactly on its
trees' thresholds. It fails if a label differs, if a score is off by 1e-4 of the peak, or if a tree ensemble,
linear model or support-vector machine runs on the host.
"""

import argparse
import sys
import warnings

import lightgbm
import numpy as np
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType as BoosterInput
from skl2onnx.common import data_types
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_extraction,
    feature_selection,
    impute,
    linear_model,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline as chain

import anycl
from tests.onnx.graphs import peer

ROWS, FEATURES = 400, 6
NAMES = np.array(["setosa", "versicolor", "virgínica", "other"])
WORDS = "the a cat dog sat ran on under mat tree Big small".split()  # noqa: SIM905
SMALL = {"n_estimators": 12, "random_state": 0}
QUIET = {"n_estimators": 12, "n_jobs": 1, "verbosity": -1}


def models():
    """By name: an estimator, its kind of input, and its kind of target."""
    scaler, hot = preprocessing.StandardScaler, preprocessing.OneHotEncoder
    logistic, forest = linear_model.LogisticRegression, ensemble.RandomForestClassifier
    columns = compose.make_column_transformer((hot(sparse_output=False), [0, 1]), (scaler(), [2, 3]))
    voters = [("linear", logistic()), ("forest", forest(**SMALL))]
    return {
        "tree": (tree.DecisionTreeClassifier(), "missing", "names"),
        "tree-regressor": (tree.DecisionTreeRegressor(), "missing", "values"),
        "forest": (forest(**SMALL), "missing", "classes"),
        "forest-binary": (forest(11, random_state=0), "missing", "binary"),
        "forest-regressor": (ensemble.RandomForestRegressor(**SMALL), "missing", "vectors"),
        "linear-double": (linear_model.LinearRegression(), "doubles", "values"),
        "extra-trees": (chain(scaler(), ensemble.ExtraTreesClassifier(**SMALL)), "floats", "names"),
        "boosting": (ensemble.GradientBoostingClassifier(**SMALL), "floats", "classes"),
        "boosting-binary": (ensemble.GradientBoostingClassifier(**SMALL), "floats", "binary"),
        "boosting-regressor": (ensemble.GradientBoostingRegressor(**SMALL), "floats", "values"),
        "histograms": (ensemble.HistGradientBoostingClassifier(max_iter=8), "missing", "classes"),
        "histograms-binary": (ensemble.HistGradientBoostingClassifier(max_iter=8), "missing", "binary"),
        "adaboost": (ensemble.AdaBoostClassifier(n_estimators=4), "floats", "classes"),
        "bagging": (ensemble.BaggingRegressor(n_estimators=3), "floats", "values"),
        "isolation": (ensemble.IsolationForest(n_estimators=3), "floats", "values"),
        "voting": (
            ensemble.VotingClassifier(voters, voting="soft", flatten_transform=False),
            "floats",
            "names",
        ),
        "stacking": (ensemble.StackingClassifier(voters, cv=2), "floats", "classes"),
        "logistic": (chain(impute.SimpleImputer(), scaler(), logistic()), "missing", "names"),
        "logistic-binary": (chain(preprocessing.MinMaxScaler(), logistic()), "floats", "binary"),
        "ridge": (chain(preprocessing.PolynomialFeatures(), linear_model.Ridge()), "floats", "vectors"),
        "ridge-classifier": (linear_model.RidgeClassifier(), "floats", "binary"),
        "lasso": (chain(preprocessing.RobustScaler(), linear_model.Lasso(0.01)), "floats", "values"),
        "sgd": (
            chain(preprocessing.Normalizer(), linear_model.SGDClassifier("log_loss", random_state=0)),
            "floats",
            "classes",
        ),
        "discriminant": (discriminant_analysis.LinearDiscriminantAnalysis(), "floats", "classes"),
        "linear-svc": (svm.LinearSVC(), "floats", "names"),
        "svc": (chain(scaler(), svm.SVC()), "floats", "classes"),
        "svc-probabilities": (svm.SVC(probability=True, random_state=0), "floats", "names"),
        "svc-binary": (svm.SVC(kernel="poly", coef0=1), "floats", "binary"),
        "nu-svc": (svm.NuSVC(kernel="sigmoid", gamma=0.01, probability=True), "floats", "binary"),
        "svr": (chain(decomposition.PCA(4), svm.SVR()), "floats", "values"),
        "one-class": (svm.OneClassSVM(), "floats", "values"),
        "one-against-rest": (multiclass.OneVsRestClassifier(logistic()), "floats", "classes"),
        "calibrated": (calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2), "floats", "classes"),
        "bayes": (chain(feature_selection.SelectKBest(k=3), naive_bayes.GaussianNB()), "floats", "names"),
        "bernoulli": (chain(preprocessing.Binarizer(), naive_bayes.BernoulliNB()), "floats", "classes"),
        "neighbours": (neighbors.KNeighborsRegressor(3), "floats", "values"),
        "k-means": (cluster.KMeans(4, random_state=0), "floats", "values"),
        "perceptron": (neural_network.MLPClassifier(8, max_iter=20, random_state=0), "floats", "names"),
        "bins": (
            chain(preprocessing.KBinsDiscretizer(3, encode="onehot-dense"), logistic()),
            "floats",
            "binary",
        ),
        "columns": (chain(columns, logistic()), "integers", "classes"),
        "one-hot": (chain(hot(handle_unknown="ignore"), logistic()), "strings", "names"),
        "ordinal": (
            chain(preprocessing.OrdinalEncoder(), tree.DecisionTreeClassifier()),
            "strings",
            "binary",
        ),
        "dicts": (chain(feature_extraction.DictVectorizer(), linear_model.Ridge()), "dicts", "values"),
        "texts": (
            chain(feature_extraction.text.TfidfVectorizer(ngram_range=(1, 2)), logistic()),
            "texts",
            "names",
        ),
        "xgboost": (xgboost.XGBClassifier(n_jobs=1, **SMALL), "missing", "classes"),
        "xgboost-binary": (xgboost.XGBClassifier(n_jobs=1, **SMALL), "missing", "binary"),
        "xgboost-regressor": (xgboost.XGBRegressor(n_jobs=1, **SMALL), "missing", "values"),
        "lightgbm": (lightgbm.LGBMClassifier(**QUIET), "missing", "names"),
        "lightgbm-binary": (lightgbm.LGBMClassifier(**QUIET), "missing", "binary"),
        "lightgbm-regressor": (lightgbm.LGBMRegressor(**QUIET), "missing", "values"),
        "lightgbm-categories": (
            lightgbm.LGBMRegressor(min_data_per_group=5, **QUIET),
            "categories",
            "values",
        ),
    }


def data(kind, target, seed):
    random = np.random.default_rng(seed)
    x = random.standard_normal((ROWS, FEATURES)).astype(np.float32)
    values = x[:, 0] + np.sin(3 * x[:, 1]) + x[:, 2] * x[:, 3]
    classes, steps = np.digitize(values, [-1, 0, 1]), np.clip(np.rint(x), -2, 2).astype(np.int64) + 2
    missing = random.random(x.shape) < 0.1
    inputs = {
        "floats": x,
        "doubles": x.astype(np.float64),
        "missing": np.where(missing, np.nan, x),
        "categories": np.where(missing, np.nan, np.floor(3 * np.abs(x))),
        "integers": steps,
        "strings": np.array(WORDS, object)[steps[:, :2]],
        "dicts": [
            {word: value for word, value in zip(WORDS, row.tolist(), strict=False) if value > -1} for row in x
        ],
        "texts": np.array([" ".join(random.choice(WORDS, 1 + count)) for count in steps.sum(1)], object),
    }
    targets = {
        "values": values,
        "vectors": np.stack([values, x[:, 4]], 1),
        "binary": classes // 2,
        "classes": classes,
        "names": NAMES[classes],
    }
    return inputs[kind], targets[target]


def exported(estimator, kind, x):
    declared = [("X", BoosterInput([None, FEATURES]))]
    if isinstance(estimator, xgboost.XGBModel):
        return onnxmltools.convert_xgboost(estimator, initial_types=declared)
    if isinstance(estimator, lightgbm.LGBMModel):
        return onnxmltools.convert_lightgbm(estimator, initial_types=declared)
    if kind == "dicts":
        given = data_types.DictionaryType(data_types.StringTensorType([1]), data_types.FloatTensorType([1]))
    elif x.dtype == object:
        given = data_types.StringTensorType([None, *x.shape[1:]])
    else:
        given = type(data_types.guess_data_type(x)[0][1])([None, FEATURES])
    options = {feature_extraction.text.TfidfVectorizer: {"locale": "C"}} if kind == "texts" else None
    opsets = {"": 18, "ai.onnx.ml": 3}
    return skl2onnx.convert_sklearn(
        estimator, initial_types=[("X", given)], target_opset=opsets, options=options
    )


def on_thresholds(model, x):
    """Rows whose every feature is a threshold that some tree has for it."""
    random, rows = np.random.default_rng(2), x.copy()
    for node in model.graph.node:
        lists = {attribute.name: np.array(attribute.floats or attribute.ints) for attribute in node.attribute}
        for feature in np.unique(lists["nodes_featureids"]) if "nodes_values" in lists else ():
            rows[:, feature] = random.choice(
                lists["nodes_values"][lists["nodes_featureids"] == feature], len(x)
            )
    return rows


def error_of(found, expected):
    if isinstance(expected, list):
        assert list(map(sorted, found)) == list(map(sorted, expected)), "the maps' keys differ"
        found, expected = (
            np.array([[row[key] for key in sorted(row)] for row in maps]) for maps in (found, expected)
        )
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), f"{found.dtype}{found.shape}"
    if expected.dtype.kind != "f":
        assert (found == expected).all(), f"{(found != expected).sum()} labels differ"
        return 0.0
    return float(np.abs(found - expected).max() / np.abs(expected).max())


def check(estimator, kind, target, device):
    x, y = data(kind, target, 0)
    estimator.fit(x, y, **({"categorical_feature": [0, 1, 2]} if kind == "categories" else {}))
    model, x = exported(estimator, kind, x), data(kind, target, 1)[0]
    ours, theirs = anycl.load(model.SerializeToString(), device=device), peer(model)
    batches = x[:5] if kind == "dicts" else [x, x[:1]]
    if kind in ("floats", "missing", "categories"):
        batches.append(on_thresholds(model, x))
    error = max(
        error_of(*pair)
        for batch in batches
        for pair in zip(ours.run({"X": batch}).values(), theirs.run(None, {"X": batch}), strict=True)
    )
    assert error <= 1e-4, f"the error is {error:.1e} of the peak"
    steps = ours.explain({"X": batches[0]}).steps
    on_host = sorted({step.name for step in steps if step.place == "host" and step.name[0].isupper()})
    assert not any(name.startswith(("Tree", "Linear", "SVM")) for name in on_host), (
        f"{on_host} ran on the host"
    )
    return f"error {error:.0e}, {len(steps)} steps" + f", on the host: {' '.join(on_host)}" * bool(on_host)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device")
    options, failures = parser.parse_args(), 0
    warnings.simplefilter("ignore")
    chosen = {name: case for name, case in models().items() if name in (options.names or [name])}
    for name, case in chosen.items():
        try:
            verdict = check(*case, options.device)
        except Exception as error:  # one model's failure must not hide the others'
            verdict, failures = f"FAILED: {type(error).__name__}: {str(error)[:300]}", failures + 1
        print(f"{name:20} {verdict}", flush=True)
    print(f"{len(chosen) - failures} of {len(chosen)} agree on {anycl.get_device(options.device).name}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
