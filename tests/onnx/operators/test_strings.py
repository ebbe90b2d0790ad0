import numpy as np
import pytest

import anycl
from tests.onnx.operators.oracle import check, maybe, pick, run, trials

WORDS = ["", "a", "The", "the", " a  b ", "x,y,,z", "café", "42"]


def texts(random, *shape):
    return random.choice(np.array(WORDS, object), shape)


def test_joining_and_splitting(any_device):
    for random in map(np.random.default_rng, range(20)):
        check(any_device, "StringConcat", [texts(random, 2, 3), texts(random, 3)])
        options = {"delimiter": maybe(random, ","), "maxsplit": maybe(random, 1)}
        check(any_device, "StringSplit", [texts(random, 2, 3)], outputs=2, **options)


def test_normalizer(any_device):
    x = np.array(["The", "cat", "the", "Été"], object)
    assert run(any_device, "StringNormalizer", [x], stopwords=["the"], case_change_action="LOWER")[
        0
    ].tolist() == ["cat", "été"]
    assert run(any_device, "StringNormalizer", [x[None]], stopwords=["the"], is_case_sensitive=1)[
        0
    ].tolist() == [["The", "cat", "Été"]]


@pytest.mark.parametrize(
    "pattern", [r"\w+", r"[[:alpha:]]+", r"(?i)the\z", r"\Qx,y\E.*", r"\d*", r"[^[:space:]]*"]
)
def test_patterns(any_device, pattern):
    check(any_device, "RegexFullMatch", [np.array(WORDS, object)], pattern=pattern)


def test_casts(any_device):
    check(any_device, "Cast", [np.array(["1e-5", "-INF", "NaN", "+inf", "3.25"], object)], to=1)
    check(any_device, "Cast", [np.array(["-7", "9007199254740993"], object)], to=7)
    check(any_device, "Cast", [np.array([0.5, np.nan, -np.inf, 3, 314.25], np.float32)], to=8)
    check(any_device, "Cast", [np.array([-7, 2**62])], to=8)
    with pytest.raises(anycl.Error, match="'seven' is not a number"):
        run(any_device, "Cast", [np.array(["seven"], object)], to=1)


def test_counting_grams(device):
    for random in trials(device, 30):
        pool, x = (
            np.array([0, 1, 3, 0, 1, 1, 2, 2, 2, 0, 1, 2]),
            random.integers(0, 4, pick(random, (2, 12), (9,), (1,))),
        )
        as_text = random.random() < 0.5
        check(
            device,
            "TfIdfVectorizer",
            [x.astype(str).astype(object) if as_text else x],
            **{"pool_strings": pool.astype(str).tolist()} if as_text else {"pool_int64s": pool.tolist()},
            ngram_counts=[0, 3, 9],
            ngram_indexes=random.permutation(7).tolist(),
            min_gram_length=pick(random, 1, 2),
            max_gram_length=pick(random, 2, 3),
            max_skip_count=pick(random, 0, 2),
            mode=pick(random, "TF", "IDF", "TFIDF"),
            weights=maybe(random, random.random(7).tolist()),
        )


def test_counting_grams_of_a_large_pool():
    """To compare each window with each gram would take 10^11 steps."""
    random = np.random.default_rng(0)
    pairs = np.unique(random.integers(-150, 150, (90_000, 2)), axis=0)
    check(
        anycl.get_device("numpy"),
        "TfIdfVectorizer",
        [random.integers(-160, 160, (2, 400_000))],
        pool_int64s=random.permutation(pairs).ravel().tolist(),
        ngram_counts=[0, 0],
        ngram_indexes=list(range(len(pairs))),
        min_gram_length=1,
        max_gram_length=2,
        max_skip_count=0,
        mode="TF",
    )


@pytest.mark.parametrize("positive", [0, 1])
def test_hashes(any_device, positive):
    for x in (np.array([WORDS], object), np.int32([0, -1, 7]), np.int64([2**40]), np.float32([0.5])):
        for seed in (0, 42, -1):
            check(any_device, "MurmurHash3", [x], domain="com.microsoft", positive=positive, seed=seed)
