"""ai.onnx.ml against ONNX Runtime. tests/onnx/pipelines.py does the same for real exports."""

import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper

import anycl
import anycl.onnxruntime
from anycl.onnx import limits
from tests.onnx import forests
from tests.onnx.graphs import assert_same, declared, peer
from tests.onnx.operators import oracle
from tests.onnx.operators.oracle import CLASSICAL, floats, pick, trials

NAMES = ["cat", "dög", "", "owl"]


def check(device, name, *inputs, opset=3, **options):
    oracle.check(device, name, inputs, domain=CLASSICAL, opset=opset, **options)


def numbers(random, *shape):
    return floats(random, *shape).ravel().tolist()


def texts(*values):
    return np.array(values, object)


@pytest.fixture
def host():
    return anycl.get_device("numpy")


def test_regression_trees(device):
    for random in trials(device, 40):
        targets = pick(random, 1, 3)
        trees = forests.by_identifiers(random, "target", targets, boosted=pick(random, False, True))
        x = forests.rows(random, 50, dtype=pick(random, np.float32, np.float32, np.float64))
        check(
            device,
            "TreeEnsembleRegressor",
            x if device.kind == "numpy" else x.astype(np.float32),
            n_targets=targets,
            aggregate_function=pick(random, "SUM", "AVERAGE", "MIN", "MAX"),
            base_values=oracle.maybe(random, numbers(random, targets)),
            post_transform=pick(random, "NONE", "LOGISTIC", "SOFTMAX") if targets > 1 else "NONE",
            **trees,
        )


def test_classification_trees(host):
    for random in trials(host, 60):
        classes = pick(random, 2, 2, 3, 4)
        scored = 1 if classes == 2 else classes
        trees = forests.by_identifiers(random, "class", scored, boosted=pick(random, False, True))
        transform = pick(random, "NONE", "LOGISTIC", *["SOFTMAX", "SOFTMAX_ZERO"] * (classes > 2))
        if transform == "NONE" and random.random() < 0.5:  # shares of a vote
            trees["class_weights"] = (random.random(len(trees["class_ids"])) / 5).tolist()
        labels = pick(
            random, {"classlabels_strings": NAMES[:classes]}, {"classlabels_int64s": range(classes)}
        )
        x = forests.rows(random, 50, dtype=pick(random, np.float32, np.int64))
        check(host, "TreeEnsembleClassifier", x, outputs=2, post_transform=transform, **trees, **labels)


def test_trees_with_sets(host):
    for random in trials(host, 30):
        dtype = pick(random, np.float32, np.float64)
        trees = forests.by_positions(random, pick(random, 1, 3), dtype)
        x = forests.rows(random, 80, dtype=dtype)
        check(host, "TreeEnsemble", x, opset=5, aggregate_function=pick(random, 0, 1, 2, 3), **trees)


def test_a_forest_takes_no_step_on_the_host_at_any_batch(device):
    random = np.random.default_rng(0)
    x = forests.rows(random, 9)
    source = forests.regressor(x, 2, **forests.by_identifiers(random, "target", 2))
    model, before = pickle.loads(pickle.dumps(anycl.load(source, device=device))), device.stats().host_steps
    for count in (9, 5, 0):
        assert_same(model.run(x[:count])["y0"], oracle.expected_of(source, {"x0": x})[0][:count])
    assert device.stats().host_steps == before
    with pytest.raises(anycl.InputError, match="read 4 features, but the rows have 2"):
        anycl.load(forests.regressor(x[:, :2], 2, **forests.by_identifiers(random, "target", 2))).run(
            x[:, :2]
        )


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("nodes_truenodeids", 0, "cycle"),
        ("nodes_falsenodeids", 999, "node 999, which tree 0 lacks"),
        ("nodes_featureids", -1, "feature -1"),
        ("nodes_nodeids", 1, "same identifier"),
        ("nodes_modes", "BRANCH_NEAR", "no mode 'BRANCH_NEAR'"),
        ("target_ids", 2, "target 2"),
    ],
)
def test_a_broken_tree_is_refused_at_load(name, value, message):
    trees = forests.by_identifiers(np.random.default_rng(0), "target", 2)
    trees[name][0] = value
    with pytest.raises(anycl.ModelError, match=message):
        anycl.load(forests.regressor(np.zeros((1, 4), "f"), 2, **trees), device="numpy")


def test_too_many_targets_are_refused():
    trees = forests.by_identifiers(np.random.default_rng(0), "target", 1)
    with pytest.raises(anycl.ModelError, match="100,000 classes or targets"):
        anycl.load(forests.regressor(np.zeros((1, 4), "f"), limits.MOST_TARGETS + 1, **trees), device="numpy")


def test_a_large_forest_is_read_from_bytes_alike(host):
    random = np.random.default_rng(0)
    x = forests.rows(random, 20)
    source = forests.regressor(x, 1, **forests.by_identifiers(random, "target", 1, trees=40, depth=11))
    found = anycl.load(source.SerializeToString(), device=host).run(x)["y0"]
    assert_same(found, oracle.expected_of(source, {"x0": x})[0])


def test_linear_models(device):
    for random in trials(device, 20):
        x, count = floats(random, 7, 5), pick(random, 3, 1, 2)
        weights = {"coefficients": numbers(random, count, 5), "intercepts": numbers(random, count)}
        transform = pick(random, "NONE", "LOGISTIC", "SOFTMAX") if count > 1 else "NONE"
        classes = max(count, 2)
        labels = pick(
            random, {"classlabels_ints": [7, -1, 4][:classes]}, {"classlabels_strings": NAMES[:classes]}
        )
        check(device, "LinearClassifier", x, outputs=2, post_transform=transform, **weights, **labels)
        check(device, "LinearRegressor", x, targets=count, post_transform=transform, **weights)


def test_support_vector_machines(device):
    for random in trials(device, 40):
        x, counts = floats(random, 9, 5), oracle.sizes(random, pick(random, 2, 3, 4), high=3)
        total, pairs = sum(counts), len(counts) * (len(counts) - 1) // 2
        kernel = {
            "kernel_type": pick(random, "LINEAR", "POLY", "RBF", "SIGMOID"),
            "kernel_params": [0.2, 0.5, 3.0],
            "support_vectors": numbers(random, total, 5),
        }
        platt = {"prob_a": numbers(random, pairs), "prob_b": numbers(random, pairs)}
        check(
            device,
            "SVMClassifier",
            x,
            outputs=2,
            tolerance=1e-4,
            classlabels_ints=range(len(counts)),
            vectors_per_class=counts,
            coefficients=numbers(random, len(counts) - 1, total),
            rho=numbers(random, pairs),
            **kernel,
            **pick(random, platt, {}),
        )
        weights = {"coefficients": numbers(random, total), "rho": [0.1], "one_class": pick(random, 0, 1)}
        check(device, "SVMRegressor", x, n_supports=total, **weights, **kernel)


X, STEPS = np.float32([[1, -2, np.nan], [0, 0, 0], [4, 0.5, -6]]), np.int64([[1, 5, 2], [2, 2, -1]])
PLAIN, PAIRS = np.nan_to_num(X), {"cats_int64s": [5, 2], "cats_strings": NAMES[:2]}


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("ArrayFeatureExtractor", [X[0], np.int64([2, 0])], {}),
        ("ArrayFeatureExtractor", [texts(NAMES), np.int64([[3, 1]])], {}),
        ("Binarizer", [PLAIN], {"threshold": 0.5}),
        ("CategoryMapper", [STEPS], PAIRS),
        ("CategoryMapper", [texts(*NAMES)], PAIRS | {"default_int64": 9}),
        ("FeatureVectorizer", [PLAIN, PLAIN[:, :1]], {"inputdimensions": [2, 3]}),
        ("Imputer", [X], {"imputed_value_floats": [7.0, 8.0, 9.0], "replaced_value_float": np.nan}),
        ("Imputer", [STEPS], {"imputed_value_int64s": [7], "replaced_value_int64": 2}),
        ("LabelEncoder", [STEPS], {"keys_int64s": [5, 2], "values_floats": [0.5, 3.0]}),
        ("LabelEncoder", [X], {"keys_floats": [np.nan, -0.0, 4.0], "values_int64s": [1, 2, 3], "opset": 4}),
        ("LabelEncoder", [X], {"keys_floats": [np.nan, 1.0], "values_strings": NAMES[:2], "opset": 4}),
        ("LabelEncoder", [texts(*NAMES)], {"classes_strings": NAMES[1:], "opset": 1}),
        *[("Normalizer", [PLAIN], {"norm": norm}) for norm in ("MAX", "L1", "L2")],
        ("OneHotEncoder", [STEPS], {"cats_int64s": [2, 5]}),
        ("OneHotEncoder", [texts(NAMES)], {"cats_strings": NAMES[::-1], "zeros": 0}),
        ("Scaler", [STEPS], {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 2.0, -1.0]}),
    ],
)
def test_features(host, name, inputs, attributes):
    check(host, name, *inputs, **attributes)


def test_an_unknown_category_is_named(host):
    with pytest.raises(anycl.InputError, match="1 is not one of its categories"):
        oracle.run(host, "OneHotEncoder", [STEPS], domain=CLASSICAL, opset=3, cats_int64s=[2, 5], zeros=0)


def with_maps(name, given, **attributes):
    node = helper.make_node(name, ["x"], ["y"], domain=CLASSICAL, **attributes)
    graph = helper.make_graph([node], name, [given], [helper.make_empty_tensor_value_info("y")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(CLASSICAL, 3)], ir_version=10)


def map_of(keys, values):
    return helper.make_value_info(
        "x", helper.make_map_type_proto(keys, helper.make_tensor_type_proto(values, []))
    )


@pytest.mark.parametrize("labels", [{"classlabels_strings": NAMES[:3]}, {"classlabels_int64s": [4, -1, 9]}])
def test_scores_become_maps(labels):
    source = with_maps("ZipMap", declared("x", "float32", [None, 3]), **labels)
    kind = TensorProto.STRING if "classlabels_strings" in labels else TensorProto.INT64
    source.graph.output[0].type.CopyFrom(
        helper.make_sequence_type_proto(map_of(kind, TensorProto.FLOAT).type)
    )
    ours, theirs = anycl.onnxruntime.InferenceSession(source.SerializeToString()), peer(source)
    assert ours.run(None, {"x": PLAIN}) == theirs.run(None, {"x": PLAIN})
    assert ours.get_outputs()[0].type == theirs.get_outputs()[0].type


@pytest.mark.parametrize(
    ("name", "keys", "given", "attributes"),
    [
        ("DictVectorizer", TensorProto.STRING, {"owl": 2.0, "bat": 1.0}, {"string_vocabulary": NAMES}),
        ("DictVectorizer", TensorProto.INT64, {3: 2.0}, {"int64_vocabulary": [1, 3]}),
        ("CastMap", TensorProto.INT64, {3: 2.5, 1: -1.0}, {"cast_to": "TO_INT64"}),
        ("CastMap", TensorProto.INT64, {3: 2.5, 1: -1.0}, {"map_form": "SPARSE", "max_map": 5}),
    ],
)
def test_maps_become_rows(host, name, keys, given, attributes):
    source = with_maps(name, map_of(keys, TensorProto.FLOAT), **attributes)
    model = anycl.load(source.SerializeToString(), device=host)
    assert_same([model.run({"x": given})["y"]], oracle.expected_of(source, {"x": given}))
    with pytest.raises(anycl.InputError, match="must be a dict of float32 by"):
        model.run({"x": [1.0]})


@pytest.mark.parametrize(
    "splitting", [{"tokenexp": r"\w+"}, {"separators": [" ", r"[,.]"]}, {"separators": [""]}]
)
def test_the_tokenizer(host, splitting):
    options = {"mark": 1, "mincharnum": 1, "pad_value": "#", "domain": oracle.MICROSOFT}
    oracle.check(host, "Tokenizer", [texts("a cat, sat.", "", "on  mats")], **options, **splitting)
