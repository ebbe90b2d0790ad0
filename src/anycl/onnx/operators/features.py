"""The operators of ai.onnx.ml that prepare features and present results. Maps are dicts, on the host."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.core import constant, known_values
from anycl.errors import DtypeError, InputError, ModelError
from anycl.graph.dtypes import FLOAT32, INT64, is_float
from anycl.onnx.binding import leave_trace
from anycl.onnx.classical import DOMAIN
from anycl.onnx.limits import check_size
from anycl.onnx.operators.scores import as_rows, floats
from anycl.onnx.operators.strings import cast_strings
from anycl.onnx.operators.trees import ordered_bits
from anycl.onnx.registry import operator
from anycl.onnx.values import STRING, Map

Texts = Sequence[str]
Integers = Sequence[int]
Floats = Sequence[float]

_MAPS, _STRINGS = "maps live on the host", "strings live on the host"


@operator("ArrayFeatureExtractor", domain=DOMAIN, moves=True)
def extract_features(x: Array, indices: Array) -> Array:
    return xp.take(x if x.ndim > 1 else x[None], xp.reshape(indices, (indices.size,)), axis=-1)


@operator("Binarizer", domain=DOMAIN)
def binarize(x: Array, *, threshold: float = 0.0) -> Array:
    return xp.astype((x if is_float(x.dtype) else xp.astype(x, FLOAT32)) > threshold, x.dtype)


@operator("FeatureVectorizer", domain=DOMAIN)
def join_features(*parts: Array, inputdimensions: Integers) -> Array:
    """Each part is cut or padded to its number of columns."""
    rows = [part[None] if part.ndim == 1 else xp.reshape(part, (part.shape[0], -1)) for part in parts]
    fitted = [
        nn.pad(xp.astype(part, FLOAT32), [(0, 0), (0, width - part.shape[1])])
        for part, width in zip(rows, inputdimensions, strict=True)
    ]
    return xp.concat(fitted, axis=1)


@operator("Imputer", domain=DOMAIN)
def impute(
    x: Array,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Integers = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Array:
    values = imputed_value_floats if is_float(x.dtype) else imputed_value_int64s
    replaced = replaced_value_float if is_float(x.dtype) else replaced_value_int64
    if len(values) != 1 and len(values) != x.shape[-1]:
        raise InputError(f"it has {len(values)} values for {x.shape[-1]} {x.dtype} features")
    return xp.where(
        xp.isnan(x) if np.isnan(replaced) else x == replaced, constant(np.array(values, x.dtype)), x
    )


@operator("Normalizer", domain=DOMAIN)
def normalize_rows(x: Array, *, norm: str = "MAX") -> Array:
    if norm not in ("MAX", "L1", "L2"):
        raise ModelError(f"there is no norm {norm!r}")
    rows = xp.astype(as_rows(x), FLOAT32)
    if norm == "MAX":
        size = xp.max(rows, axis=1, keepdims=True)
    else:
        size = xp.sum(xp.abs(rows) if norm == "L1" else rows * rows, axis=1, keepdims=True)
    return xp.reshape(rows / xp.where(size == 0, 1, xp.sqrt(size) if norm == "L2" else size), x.shape)


@operator("Scaler", domain=DOMAIN)
def scale_features(x: Array, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Array:
    x = x if is_float(x.dtype) else xp.astype(x, FLOAT32)
    return xp.astype((x - floats(offset)) * floats(scale), FLOAT32)


def _translated(x: Any, keys: np.ndarray, values: np.ndarray, default: Any) -> Any:
    """The value of each element's key. Of equal keys the last counts, and NaN is a key like any other."""
    if keys.shape != values.shape or keys.ndim != 1 or not keys.size:
        raise ModelError(f"it has {keys.size} keys and {values.size} values")
    if (x.dtype == STRING) != (keys.dtype == STRING) or (x.dtype.kind == "f") != (keys.dtype.kind == "f"):
        raise DtypeError(f"its keys are {keys.dtype}, but its input is {x.dtype}")
    table = np.append(values, np.array([default], values.dtype))
    if STRING in (keys.dtype, values.dtype):
        leave_trace()
        places = {key if key == key else None: place for place, key in enumerate(keys.tolist())}
        found = [places.get(item if item == item else None, -1) for item in np.asarray(x).ravel().tolist()]
        return table[np.array(found, INT64)].reshape(x.shape)
    order = np.argsort(keys, kind="stable")
    known = constant(keys[order].astype(x.dtype if is_float(x.dtype) else INT64))
    known, wanted = (ordered_bits(each) if is_float(x.dtype) else each for each in (known, x))
    last = xp.maximum(xp.searchsorted(known, wanted, side="right") - 1, 0)
    return xp.take(constant(table[np.append(order, -1)]), xp.where(xp.take(known, last) == wanted, last, -1))


@operator("CategoryMapper", domain=DOMAIN, host=_STRINGS)
def map_categories(
    x: np.ndarray,
    *,
    cats_int64s: Integers,
    cats_strings: Texts,
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> np.ndarray:
    names, numbers = np.array(cats_strings, STRING), np.array(cats_int64s, INT64)
    if x.dtype == STRING:
        return _translated(x, names, numbers, default_int64)
    return _translated(x, numbers, names, default_string)


@operator("LabelEncoder", domain=DOMAIN, host=_STRINGS)
def number_labels(
    x: np.ndarray, *, classes_strings: Texts, default_int64: int = -1, default_string: str = "_Unused"
) -> np.ndarray:
    return map_categories(
        x,
        cats_int64s=range(len(classes_strings)),
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
    )


def _given(tensor: np.ndarray | None, texts: Texts, integers: Integers, reals: Floats) -> np.ndarray:
    if tensor is not None:
        return tensor
    return np.array(texts or integers or reals, STRING if texts else INT64 if integers else FLOAT32)


@operator("LabelEncoder", since=2, domain=DOMAIN)
def encode_labels(
    x: Any,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: np.ndarray | None = None,
    keys_floats: Floats = (),
    keys_int64s: Integers = (),
    keys_strings: Texts = (),
    keys_tensor: np.ndarray | None = None,
    values_floats: Floats = (),
    values_int64s: Integers = (),
    values_strings: Texts = (),
    values_tensor: np.ndarray | None = None,
) -> Any:
    keys = _given(keys_tensor, keys_strings, keys_int64s, keys_floats)
    values = _given(values_tensor, values_strings, values_int64s, values_floats)
    default = {"O": default_string, "f": default_float}.get(values.dtype.kind, default_int64)
    return _translated(x, keys, values, default if default_tensor is None else default_tensor.item())


@operator("OneHotEncoder", domain=DOMAIN)
def encode_one_hot(x: Any, *, cats_int64s: Integers = (), cats_strings: Texts = (), zeros: int = 1) -> Any:
    categories = _given(None, cats_strings, cats_int64s, ())
    if x.dtype == STRING:
        hot = _translated(x, categories, np.arange(len(categories)), -1)[..., None] == np.arange(
            len(categories)
        )
    else:
        hot = xp.astype(x, INT64)[..., None] == constant(categories)
    if not zeros:
        known = xp.any(hot, axis=-1) if isinstance(hot, Array) else hot.any(-1)
        if not (known_values(xp.all(known))[0] if isinstance(known, Array) else known.all()):
            unknown = np.asarray(x)[~np.asarray(known)].tolist()[0]
            raise InputError(f"{unknown!r} is not one of its categories")
    return xp.astype(hot, FLOAT32) if isinstance(hot, Array) else hot.astype(FLOAT32)


@operator("ZipMap", domain=DOMAIN, host=_MAPS)
def zip_map(
    x: np.ndarray, *, classlabels_int64s: Integers = (), classlabels_strings: Texts = ()
) -> tuple[tuple[Mapping[Any, float], ...]]:
    labels = classlabels_strings or classlabels_int64s
    if x.ndim not in (1, 2) or x.shape[-1] != len(labels):
        raise InputError(f"scores of shape {x.shape} do not match {len(labels)} labels")
    return (tuple([dict(zip(labels, row, strict=False)) for row in np.atleast_2d(x).tolist()]),)


def _row_of(entries: Mapping[Any, Any], keys: Sequence[Any], dtype: np.dtype, absent: Any) -> np.ndarray:
    return np.array([[entries.get(key, absent) for key in keys]], dtype)


@operator("DictVectorizer", domain=DOMAIN, host=_MAPS)
def vectorize_map(x: Map, *, int64_vocabulary: Integers = (), string_vocabulary: Texts = ()) -> np.ndarray:
    return _row_of(x, string_vocabulary or int64_vocabulary, x.dtype, "" if x.dtype == STRING else 0)


@operator("CastMap", domain=DOMAIN, host=_MAPS)
def cast_map(x: Map, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> np.ndarray:
    dtypes: dict[str, np.dtype] = {"TO_FLOAT": FLOAT32, "TO_INT64": INT64, "TO_STRING": STRING}
    if cast_to not in dtypes or map_form not in ("DENSE", "SPARSE"):
        raise ModelError(f"it cannot cast a {map_form!r} map {cast_to!r}")
    if map_form == "SPARSE" and min(x, default=0) < 0:
        raise InputError(f"a sparse map cannot have the key {min(x)}")
    check_size((max_map,), INT64.itemsize)
    keys = sorted(x) if map_form == "DENSE" else range(max_map)
    row = _row_of(x, keys, x.dtype, "0" if x.dtype == STRING else 0)
    dtype = dtypes[cast_to]
    return cast_strings(row, dtype) if STRING in (x.dtype, dtype) else row.astype(dtype)
