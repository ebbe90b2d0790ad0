"""Pictures as people have them. The model echoes its input, so its output shows what it was given."""

import struct

import numpy as np
import pytest
from PIL import Image

from tests.cli.models import ECHO, save_model

pytestmark = pytest.mark.usefixtures("scratch")

COLOURS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
PICTURE = Image.fromarray(COLOURS)
GREY = COLOURS[..., 0]
GREYS = np.dstack([GREY] * 3)


@pytest.fixture
def seen(command):
    def run(*arguments, graph=ECHO):
        outcome = command("run", save_model(graph), *arguments, "-o", "y.npy")
        assert outcome.status == 0, outcome.errors
        return np.load("y.npy")

    return run


def planes(pixels):
    return np.asarray(pixels).transpose(2, 0, 1)[None] / 255


def echo(shape, dtype="float"):
    return f"({dtype}[{shape}] x) => ({dtype}[{shape}] y) {{ y = Identity(x) }}"


@pytest.mark.parametrize(
    ("name", "picture", "expected"),
    [
        ("\u00e9t\u00e9 2020.PNG", PICTURE, COLOURS),
        ("a.bmp", PICTURE, COLOURS),
        ("grey.png", Image.fromarray(GREY), GREYS),
        ("bits.png", Image.fromarray(GREY > 127), (GREYS > 127) * 255),
        ("palette.gif", PICTURE.quantize(), PICTURE.quantize().convert("RGB")),
        ("opaque.png", PICTURE.convert("RGBA"), COLOURS),
        ("grey alpha.png", Image.fromarray(GREY).convert("LA"), GREYS),
        ("print.tiff", PICTURE.convert("CMYK"), COLOURS),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257), GREYS),
        ("deep.pgm", Image.fromarray(GREY.astype(np.uint16) * 257), GREYS),
        ("deep.tif", Image.fromarray((GREY.astype(np.uint16) * 200).astype(">u2")), GREYS * (200 / 257)),
        ("float.tif", Image.fromarray(GREY / np.float32(255)), GREYS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_modes_and_formats(seen, name, picture, expected):
    picture.save(name)
    np.testing.assert_allclose(seen(name), planes(expected), atol=1e-6)


def test_transparent_parts_are_white(seen):
    Image.fromarray(np.dstack([COLOURS, GREY])).save("alpha.png")
    opacity = GREYS / 255
    np.testing.assert_allclose(
        seen("alpha.png"), planes(COLOURS * opacity + 255 * (1 - opacity)), atol=1 / 255
    )
    palette = Image.new("P", (2, 1))
    palette.putpalette([255, 0, 0, 0, 0, 255])
    palette.putpixel((1, 0), 1)
    palette.save("palette.png", transparency=1)
    np.testing.assert_array_equal(seen("palette.png"), planes([[[255, 0, 0], [255, 255, 255]]]))


UPRIGHT = np.kron(np.uint8([[0, 50, 100], [150, 200, 250]]), np.ones((8, 8), np.uint8))
# How a camera stores that picture, for each value of the orientation.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.T,
    6: UPRIGHT.T[::-1],
    7: UPRIGHT.T[::-1, ::-1],
    8: UPRIGHT.T[:, ::-1],
}


def assert_upright(pixels):
    np.testing.assert_allclose(pixels, planes(np.dstack([UPRIGHT] * 3)), atol=3 / 255)


@pytest.mark.parametrize("suffix", ["png", "tiff", "JPG", "webp", "avif"])
def test_every_orientation(seen, suffix):
    for orientation, pixels in STORED.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        options = {"quality": 100} if suffix in ("webp", "avif") else {}
        Image.fromarray(pixels.copy()).save(f"{orientation}.{suffix}", exif=exif, **options)
    for pixels in seen(*[f"{orientation}.{suffix}" for orientation in STORED]):
        assert_upright(pixels[None])


def exif_of(*entries, order="<", count=None):
    """Each entry is a tag, a type, a count and four bytes."""
    header = struct.pack(f"{order}2sHIH", b"II" if order == "<" else b"MM", 42, 8, count or len(entries))
    return b"Exif\0\0" + header + b"".join(struct.pack(f"{order}HHI4s", *each) for each in entries) + bytes(4)


TURNED = (274, 3, 1, b"\6")
ODD_EXIF = {
    "a resolution as text": (6, exif_of(TURNED, (282, 2, 3, b"96"), (283, 2, 3, b"96"), (296, 3, 1, b"\2"))),
    "a resolution of one byte": (6, exif_of(TURNED, (282, 7, 1, b"9"), (296, 3, 1, b"\2"))),
    "an earlier entry past the end": (6, exif_of((271, 2, 99, b"\xff\xff"), TURNED)),
    "an unknown type": (6, exif_of((271, 99, 1, b""), TURNED)),
    "a nested table past the end": (6, exif_of(TURNED, (0x8769, 4, 1, b"\xff\xff"))),
    "too many entries announced": (6, exif_of(TURNED, count=900)),
    "big-endian, as a long": (6, exif_of((274, 4, 1, b"\0\0\0\6"), order=">")),
    "as a byte": (6, exif_of((274, 1, 1, b"\6"))),
    "as text": (6, exif_of((274, 2, 2, b"6"))),
    "with a second value": (6, exif_of((274, 3, 2, b"\6"))),
    "zero": (1, exif_of((274, 3, 1, b""))),
    "out of range": (1, exif_of((274, 3, 1, b"\x63"))),
    "cut short": (1, exif_of(TURNED)[:18]),
    "no table": (1, b"Exif\0\0nonsense"),
}


@pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin")  # pytest undoes the command's own filter
@pytest.mark.parametrize("fault", ODD_EXIF)
def test_odd_exif(seen, fault):
    orientation, exif = ODD_EXIF[fault]
    names = ["a.jpg", "a.png", "a.webp"]
    for name in names:
        Image.fromarray(STORED[orientation].copy()).save(name, exif=exif, lossless=True)
    for pixels in seen(*names):
        assert_upright(pixels[None])


def test_normalisation(seen):
    PICTURE.save("a.png")
    expected = (planes(COLOURS) - np.reshape([0.4, 0.5, 0.6], (3, 1, 1))) / 0.25
    np.testing.assert_allclose(seen("a.png", "--mean", "[0.4, 0.5, 0.6]", "--std", 0.25), expected, atol=1e-6)
    expected = planes(COLOURS[..., ::-1]) * 255 - np.reshape([104, 117, 123], (3, 1, 1))
    np.testing.assert_allclose(
        seen("a.png", "--bgr", "--white", 255, "--mean", "104,117,123"), expected, atol=1e-4
    )


def test_resize_and_crop(seen):
    PICTURE.save("a.png")
    small = PICTURE.resize((5, 4), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(seen("a.png", "--resize", "4x5"), planes(small), atol=1e-6)
    np.testing.assert_allclose(seen("a.png", graph=echo("1, 3, 4, 5")), planes(small), atol=1e-6)
    centre = PICTURE.resize((16, 12), Image.Resampling.BILINEAR).crop((3, 1, 13, 11))
    np.testing.assert_allclose(seen("a.png", "--resize", 12, "--crop", 10), planes(centre), atol=1e-6)
    assert seen("a.png", graph=echo("1, 3, 12, w")).shape == (1, 3, 12, 16)


def test_the_layout_follows_the_model(seen):
    PICTURE.save("a.png")
    np.testing.assert_array_equal(seen("a.png", graph=echo("n, h, w, 3", "uint8")), COLOURS[None])
    np.testing.assert_allclose(seen("a.png", graph=echo("3, h, w")), planes(COLOURS)[0], atol=1e-6)
    grey = np.asarray(PICTURE.convert("L")) / 255
    np.testing.assert_allclose(seen("a.png", graph=echo("n, 1, h, w")), grey[None, None], atol=1e-6)


def test_several_pictures_make_a_batch(seen):
    PICTURE.save("a.png")
    Image.fromarray(GREY).save("b.png")
    np.testing.assert_allclose(seen("a.png", "b.png"), np.vstack([planes(COLOURS), planes(GREYS)]), atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("short.png", "cannot be decoded"),
        ("text.jpg", "not a picture"),
        ("heights.tif", "white is unknown"),
        ("counts.tif", "white is unknown"),
        ("a.png other.png", "use --resize"),
        ("a.png --mean 104,117,123", "--white 255"),
        ("a.png --mean 0,5", "decimals with a point"),
        ("a.png --mean 0,0,0,0", "3 channels"),
        ("a.png --std 0", "positive"),
        ("a.png --resize big", "joined by x"),
        ("a.png --resize 1000000", "from 1 to"),
        ("a.png --resize 4 --crop 5", "does not fit"),
    ],
)
def test_faults(refusal, scratch, arguments, cause):
    PICTURE.save("a.png")
    PICTURE.resize((2, 2)).save("other.png")
    Image.fromarray(GREY * np.float32(9)).save("heights.tif")
    Image.fromarray(GREY.astype(np.int32)).save("counts.tif")
    (scratch / "short.png").write_bytes((scratch / "a.png").read_bytes()[:100])
    (scratch / "text.jpg").write_text("<html>")
    assert cause in refusal("run", save_model(ECHO), *arguments.split())
