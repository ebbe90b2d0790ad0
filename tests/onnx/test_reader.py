"""Reading files, and refusing those that are broken or ask too much."""

import cProfile
import os
import pstats
from contextlib import suppress

import huggingface_hub
import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import anycl
from anycl.errors import BoundsError
from anycl.execution import model_files
from anycl.onnx import limits
from tests.onnx.graphs import declared, model_of, parsed

WEIGHTS = np.arange(600, dtype=np.float32)
X = declared("x", "float32", ["n"])


def load(source):
    return anycl.load(source, device="numpy")


def adder():
    return parsed("g (float[600] x) => (float[600] y) { y = Add(x, w) }", w=WEIGHTS)


def assert_adds(model):
    np.testing.assert_array_equal(model.run(WEIGHTS)["y"], 2 * WEIGHTS)


def external_adder(path, location, offset=0):
    model = adder()
    tensor = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(tensor, location, offset, WEIGHTS.nbytes)
    tensor.ClearField("raw_data")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def test_every_kind_of_source(tmp_path):
    path = tmp_path / "modèle 1.onnx"
    onnx.save(adder(), path)
    for source in (path, str(path), path.read_bytes(), bytearray(path.read_bytes()), adder()):
        assert_adds(load(source))


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "dtype",
    [
        *"?bBhHiIqQefd",
        ml_dtypes.bfloat16,
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.int4,
        ml_dtypes.uint4,
        ml_dtypes.float4_e2m1fn,
    ],
)
def test_tensors_of_each_type(dtype, raw):
    dtype = np.dtype(dtype)
    value = np.array([[0, 1, 3], [6, -4, -1], [2, 1, 1]]).astype(dtype)
    if dtype.kind in "iu":
        value[2, :2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    number = helper.np_dtype_to_tensor_dtype(dtype)
    model = model_of([helper.make_node("Transpose", ["w"], ["y"])], [], ["y"], opset=23)
    tensor = numpy_helper.from_array(value, "w") if raw else helper.make_tensor("w", number, [3, 3], value)
    model.graph.initializer.append(tensor)
    for source in (model, model.SerializeToString()):
        result = load(source).run({})["y"]
        assert result.dtype == dtype
        assert result.tolist() == value.T.tolist()


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initialisers(indices):
    model = model_of([helper.make_node("Neg", ["w"], ["y"])], [], ["y"])
    values, places = (
        numpy_helper.from_array(np.int32([7, 8]), "w"),
        numpy_helper.from_array(np.array(indices)),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
    assert load(model.SerializeToString()).run({})["y"].tolist() == [[0, -7, 0], [0, 0, -8]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such file"),
        (b"", "it is empty"),
        (adder().SerializeToString()[:1000], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 9\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>Not found</html>", "not an ONNX model"),
        (b"PK\x03\x04" + bytes(30), "export the model to ONNX"),
    ],
    ids=["missing", "empty", "truncated", "pointer", "page", "checkpoint"],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, message):
    path = tmp_path / "bad.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(anycl.ModelError, match=f"bad.onnx: .*{message}"):
        load(path)


def test_a_model_cut_anywhere_is_refused():
    data = parsed(
        "g (float[2] x) => (float[2] y) { y = Add(x, w) }", w=np.float32([1, 2])
    ).SerializeToString()
    for length in range(len(data)):
        with pytest.raises(anycl.ModelError):
            load(data[:length])


def test_a_damaged_model_runs_or_raises_our_error():
    text = "g (float[1, 1, 4] x) => (float[] y) { c = Conv<pads = [1, 1]>(x, w)  y = Reshape(c, s) }"
    data, random = (
        parsed(text, w=np.ones((2, 1, 3), np.float32), s=[2, -1]).SerializeToString(),
        np.random.default_rng(0),
    )
    refused = 0
    for place in list(range(len(data))) * 3:
        try:
            load(data[:place] + random.bytes(1) + data[place + 1 :]).run(np.ones((1, 1, 4), np.float32))
        except anycl.Error:
            refused += 1
    assert refused > len(data)


def test_all_unsupported_operators_are_listed_at_load():
    model = parsed(
        """g (float[2] x, bool c) => (float[] y) {
            a = Frobnicate(x)
            b = mine.Twist(a)
            y = If(c) <then_branch = t () => (float[] p) { p = Hidden(b) },
                       else_branch = e () => (float[] b) {}>
        }""",
        domains=["mine"],
    )
    with pytest.raises(anycl.ModelError, match=r"does not support: Frobnicate, Hidden, mine\.Twist"):
        load(model)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("t = Neg(y)  y = Add(x, t)", "cycle"),
        ("y = Add(x, y)", "cycle"),
        ("y = Add(x, nowhere)", "nothing defines the value 'nowhere'"),
        ("y = Neg(x)  y = Abs(x)", "defined twice"),
        ("y = Relu<sharpness = 2>(x)", "attribute 'sharpness'"),
        ("y = ConvInteger<sharpness = 2>(x, x)", "attribute 'sharpness'"),
        ("y = LSTM<linear_before_reset = 1>(x, x, x)", "attribute 'linear_before_reset'"),
        ("y = Concat(x, x)", "lacks the attribute 'axis'"),
        ("y = Add(x)", "cannot take 1 inputs"),
    ],
)
def test_a_malformed_graph_is_refused_at_load(nodes, message):
    with pytest.raises(anycl.ModelError, match=message):
        load(parsed(f"g (float[2] x) => (float[2] y) {{ {nodes} }}"))


def test_attributes_that_an_operator_passes_on_are_checked_at_load():
    model = parsed(
        "g (uint8[1] x) => (y) { y = com.microsoft.QAttention(x, x, x, x, x) }", 18, ["com.microsoft"]
    )
    with pytest.raises(anycl.ModelError, match="lacks the attribute 'num_heads'"):
        load(model)


WITH_W = "<float[2] w = {2, 3}>"
TURN = f"=> (bool d, float[2] o) {WITH_W} {{ d = Identity(c)  o = Mul(p, w) }}"
STEP = f"b (float[2] p, float[2] s, float[2] w) => (float[2] o) {WITH_W} {{ t = Mul(p, w)  o = Add(t, s) }}"
BRANCH = f"b (float[2] w) => (float[2] o) {WITH_W} {{ o = Mul(x, w) }}"


@pytest.mark.parametrize("ir_version", [3, 8])
@pytest.mark.parametrize(
    ("opset", "nodes", "expected"),
    [
        (9, f"y = Loop(n, go, x) <body = b (int64 i, bool c, float[2] p, float[2] w) {TURN}>", [8, 27]),
        (9, f"y = Loop(n, go, x) <body = b (float[2] w, int64 i, bool c, float[2] p) {TURN}>", [8, 27]),
        (
            9,
            f"y = Loop(n, go, x) <body = b (int64 i, bool c, float[2] w) {TURN.replace('(p', '(w')}>",
            [1, 1],
        ),
        (9, f"y = If(go) <then_branch = {BRANCH}, else_branch = {BRANCH}>", [2, 3]),
        (9, f"y = Scan(x, steps) <num_scan_inputs = 1, body = {STEP}>", [7, 13]),
        (
            8,
            "a = Unsqueeze<axes = [0]>(x)  rows = Unsqueeze<axes = [0]>(steps)"
            f'  z = Scan("", a, rows) <num_scan_inputs = 1, body = {STEP}>  y = Squeeze<axes = [0]>(z)',
            [7, 13],
        ),
    ],
    ids=["Loop", "Loop with it first", "Loop that feeds it", "If", "Scan", "Scan of opset 8"],
)
def test_a_subgraph_may_list_its_initialisers_among_its_inputs(ir_version, opset, nodes, expected):
    model = onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
        f"g (float[2] x, float[2, 2] steps, int64 n, bool go) => (float[2] y) {{ {nodes} }}"
    )
    inputs = {"x": [1, 1], "steps": [[1, 1], [1, 1]], "n": 3, "go": True}
    assert load(model.SerializeToString()).run(inputs)["y"].tolist() == expected


@pytest.fixture
def links(tmp_path):
    """Windows makes symbolic links only with a privilege, and Wine only pretends to."""
    with suppress(OSError):
        (tmp_path / "trial").symlink_to(__file__)
    if not (tmp_path / "trial").is_symlink():
        pytest.skip("symbolic links cannot be made here")


def test_external_data_in_a_subfolder_and_through_a_link_to_the_model(tmp_path, links):
    path = external_adder(tmp_path / "model" / "m.onnx", "data/w.bin", 3)
    (path.parent / "data").mkdir()
    (path.parent / "data" / "w.bin").write_bytes(b"abc" + WEIGHTS.tobytes())
    assert_adds(load(path))
    (tmp_path / "link.onnx").symlink_to(path)
    assert_adds(load(tmp_path / "link.onnx"))
    with pytest.raises(anycl.ModelError, match="load it by its path"):
        load(path.read_bytes())


def test_missing_or_short_external_data(tmp_path):
    path = external_adder(tmp_path / "m.onnx", "w.bin")
    with pytest.raises(anycl.ModelError, match=r"w\.bin is missing"):
        load(path)
    (tmp_path / "w.bin").write_bytes(WEIGHTS.tobytes()[:-1])
    with pytest.raises(anycl.ModelError, match="truncated"):
        load(path)


@pytest.mark.parametrize(
    "location", ["../w.bin", "..\\w.bin", "a/../../w.bin", "{root}/w.bin", "link", "up/w.bin"]
)
def test_external_data_stays_inside_the_folder(tmp_path, request, location):
    (tmp_path / "w.bin").write_bytes(WEIGHTS.tobytes())
    path = external_adder(tmp_path / "model" / "m.onnx", location.format(root=tmp_path))
    if location.startswith(("link", "up")):
        request.getfixturevalue("links")
        (path.parent / "link").symlink_to(tmp_path / "w.bin")
        (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(anycl.ModelError, match="the model's folder"):
        load(path)


@pytest.fixture
def snapshot(tmp_path, links):
    """A repository in Hugging Face's cache, with onnx/m.onnx and its external data."""
    blobs, folder = (
        tmp_path / "models--a--b" / "blobs",
        tmp_path / "models--a--b" / "snapshots" / "c0ffee" / "onnx",
    )
    external_adder(blobs / "1", "m.data")
    (blobs / "2").write_bytes(WEIGHTS.tobytes())
    folder.mkdir(parents=True)
    (folder / "m.onnx").symlink_to("../../../blobs/1")
    (folder / "m.data").symlink_to("../../../blobs/2")
    return folder.parent


def test_the_hubs_cache_of_links_loads_by_path(snapshot):
    assert_adds(load(snapshot / "onnx" / "m.onnx"))


@pytest.mark.parametrize("shared", ["2", "1", "12"])
def test_blobs_that_repositories_share(snapshot, tmp_path, shared):
    store = tmp_path / "blobs" / "ab"
    store.mkdir(parents=True)
    for name in shared:
        blob = snapshot.parents[1] / "blobs" / name
        blob.rename(store / f"ab{name}")
        blob.symlink_to(f"../../blobs/ab/ab{name}")
    assert_adds(load(snapshot / "onnx" / "m.onnx"))


@pytest.mark.parametrize("target", ["token", "models--c--d/blobs/2", "blobs/ab/link"])
def test_external_data_stays_inside_the_hubs_blobs(snapshot, tmp_path, target):
    for name in ("models--c--d/blobs", "blobs/ab"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("token", "models--c--d/blobs/2"):
        (tmp_path / name).write_bytes(WEIGHTS.tobytes())
    (tmp_path / "blobs/ab/link").symlink_to(tmp_path / "token")
    (snapshot / "onnx" / "m.data").unlink()
    (snapshot / "onnx" / "m.data").symlink_to(tmp_path / target)
    with pytest.raises(anycl.ModelError, match="the model's folder"):
        load(snapshot / "onnx" / "m.onnx")


def test_a_hub_name_fetches_external_data_from_the_same_commit(snapshot, monkeypatch):
    requests = []

    def download(repository, name, *, revision):
        requests.append((repository, name, revision))
        if not (snapshot / name).exists():
            raise OSError("404")
        return str(snapshot / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert_adds(load("hf:a/b@v2/onnx/m.onnx"))
    assert requests == [("a/b", "onnx/m.onnx", "v2"), ("a/b", "onnx/m.data", "c0ffee")]
    with pytest.raises(anycl.ModelError, match=r"cannot fetch other\.onnx from a/b: 404"):
        load("hf:a/b/other.onnx")
    with pytest.raises(anycl.ModelError, match="has the form hf:owner/repo"):
        load("hf:a/b")


@pytest.mark.skipif(os.name != "posix", reason="needs sparse, mapped files")
def test_a_model_over_2_gb_loads_without_reading_its_weights(tmp_path):
    rows = 600_000
    model = parsed("g (int64[n] ids) => (float[] y) { y = Gather(table, ids) }")
    table = TensorProto(
        name="table", data_type=TensorProto.FLOAT, dims=[rows, 1000], data_location=TensorProto.EXTERNAL
    )
    table.external_data.add(key="location", value="table.bin")
    model.graph.initializer.append(table)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "table.bin").open("wb") as file:
        file.seek((rows - 1) * 4000)
        file.write(np.arange(1000, dtype=np.float32).tobytes())
    result = load(tmp_path / "m.onnx").run([0, rows - 1])["y"]
    np.testing.assert_array_equal(result, [np.zeros(1000), np.arange(1000)])


@pytest.mark.skipif(os.name != "posix", reason="files are only mapped on POSIX systems")
def test_a_mapped_file_may_be_replaced_but_not_overwritten(tmp_path, monkeypatch):
    monkeypatch.setattr(model_files, "_SMALLEST_MAPPED", 1)
    path = tmp_path / "m.onnx"
    onnx.save(adder(), path)
    first = load(path)
    path.unlink()
    onnx.save(adder(), path)
    second = load(path)
    path.write_bytes(b"")
    assert_adds(first)
    with pytest.raises(anycl.ModelError, match="overwritten after the model was loaded"):
        second.run(WEIGHTS)


def test_names_never_reach_source(real_device, monkeypatch):
    name, sources = 'needle*/ "); }\n#error \\', []
    build = type(real_device).build

    def recording(device, kernels):
        kernels = list(kernels)
        sources.extend(map(repr, kernels))
        build(device, kernels)

    monkeypatch.setattr(type(real_device), "build", recording)
    nodes = [
        helper.make_node("Softsign", [name], [name * 2], name),
        helper.make_node("Shape", [name], [name * 3]),
    ]
    model = anycl.load(
        model_of(nodes, [declared(name, "float32", [name])], [name * 2, name * 3]), device=real_device
    )
    assert [value.tolist() for value in model.run(np.float32([1, 3])).values()] == [[0.5, 0.75], [2]]
    assert sources
    assert not any("needle" in source for source in sources)


@pytest.mark.parametrize("index", [3, -4, 2**32, -(2**62)])
@pytest.mark.parametrize(
    "call",
    [
        "Gather(x, i)",
        "GatherElements(x, i)",
        "GatherND(x, i)",
        "ScatterElements(x, i, u)",
        "ScatterND(x, j, u)",
    ],
)
def test_an_index_out_of_range_is_reported_and_the_model_goes_on(call, index, device):
    text = f"g (int64[1] i) => (float[] y) {{ j = Unsqueeze(i, zero)  y = {call} }}"
    model = anycl.load(parsed(text, x=np.float32([1, 2, 3]), u=np.float32([3]), zero=[0]), device=device)
    with pytest.raises(BoundsError):
        model.run([index])
    assert model.run([-1])["y"].flat[-1] == 3


@pytest.mark.parametrize(
    "call",
    [
        "ConstantOfShape(big)",
        "Expand(x, big)",
        "Tile(x, big)",
        "Pad(x, pads)",
        "Range(zero, far, one)",
        "OneHot(x, far, big)",
    ],
)
def test_an_absurd_size_is_refused_before_any_memory_is_taken(call):
    text = f"g (float[1, 1] x) => (float[] y) {{ y = {call} }}"
    model = load(parsed(text, big=[10**7] * 2, pads=[10**7] * 4, zero=0, one=1, far=10**15))
    with pytest.raises(anycl.ModelError, match="past the limit of 64 GiB"):
        model.run([[1]])


def test_an_absurd_window_is_refused():
    call = "MaxPool<kernel_shape = [2000000001], pads = [1000000000, 1000000000]>(x)"
    with pytest.raises(anycl.ModelError, match="past the limit of 16,777,216"):
        load(parsed(f"g (float[1, 1, 1] x) => (float[] y) {{ y = {call} }}")).run([[[1]]])


def test_arithmetic_on_sizes_wraps_and_does_not_blow_up():
    squares = "  ".join(f"p{n + 1} = Mul(p{n}, p{n})" for n in range(40))
    model = load(
        parsed(f"g (float[n] x) => (int64 p40) {{ s = Size(x)  p0 = Sub(s, one) {squares} }}", one=1)
    )
    results = [model.run(np.zeros(size, np.float32))["p40"].astype(np.uint64) for size in (2, 4)]
    assert results == [1, pow(3, 2**40, 2**64)]


def test_an_absurd_initialiser_is_refused():
    model = adder()
    model.graph.initializer[0].dims[:] = [2**40, 2**40]
    with pytest.raises(anycl.ModelError, match="past the limit"):
        load(model.SerializeToString())


def nested(depth):
    """Wrapped as bytes, since protobuf itself gives up on deep messages."""

    def field(number, data):
        size, prefix = len(data), bytes([number << 3 | 2])
        while size > 127:
            prefix, size = prefix + bytes([size & 127 | 128]), size >> 7
        return prefix + bytes([size]) + data

    def leaf(name):
        return helper.make_graph(
            [helper.make_node("Neg", ["x"], [name])], "g", [], [declared(name, "float32", None)]
        )

    graph = leaf("y0").SerializeToString()
    for level in range(1, depth + 1):
        node = helper.make_node("If", ["c"], [f"y{level}"], else_branch=leaf("e")).SerializeToString()
        branch = onnx.AttributeProto(name="then_branch", type=onnx.AttributeProto.GRAPH).SerializeToString()
        ends = helper.make_graph([], "g", [], [declared(f"y{level}", "float32", None)]).SerializeToString()
        graph = field(1, node + field(5, branch + field(6, graph))) + ends
    graph += helper.make_graph([], "g", [X, declared("c", "bool", [])], []).SerializeToString()
    return onnx.ModelProto(opset_import=[helper.make_opsetid("", 18)]).SerializeToString() + field(7, graph)


def test_nesting_works_up_to_its_limit():
    [result] = load(nested(limits.DEEPEST_NESTING)).run({"x": [1, 2], "c": True}).values()
    assert result.tolist() == [-1, -2]
    for depth in (limits.DEEPEST_NESTING + 1, 1000):
        with pytest.raises(anycl.ModelError, match="nest more than"):
            load(nested(depth))


def test_functions_that_recur_or_explode_are_refused():
    def model(bodies):
        header = '<domain: "f", opset_import: ["": 18, "f": 1]>'
        functions = " ".join(f"{header} F{n} (x) => (y) {{ {body} }}" for n, body in enumerate(bodies))
        return parsed(f"g (float[2] x) => (float[2] y) {{ y = f.F0(x) }} {functions}", domains=["f"])

    with pytest.raises(anycl.ModelError, match="calls itself"):
        load(model(["y = f.F1(x)", "y = f.F0(x)"]))
    with pytest.raises(anycl.ModelError, match="more than 1,000,000 nodes"):
        load(model([f"t = f.F{n}(x)  y = f.F{n}(t)" for n in range(1, 30)] + ["y = Neg(x)"]))


def test_the_work_of_a_load_and_a_first_run_grows_linearly():
    def calls(count):
        kinds = [("Add", ["x"]), ("Transpose", []), ("Neg", []), ("Identity", [])]
        names = ["x", *[f"v{n}" for n in range(count)]]
        nodes = [
            helper.make_node(kinds[n % 4][0], [names[n], *kinds[n % 4][1]], [names[n + 1]])
            for n in range(count)
        ]
        data = model_of(nodes[::-1], [X], [names[-1]]).SerializeToString()
        with cProfile.Profile() as profile:
            [result] = load(data).run([1, 2]).values()
        assert result.tolist() == [1, 2]
        return pstats.Stats(profile).total_calls

    calls(8)
    assert calls(10_000) < 11 * calls(1000)
