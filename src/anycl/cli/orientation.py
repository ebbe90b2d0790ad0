"""Opens a picture upright, whatever state the rest of its EXIF data is in."""

import io
import re
import struct
import warnings
from contextlib import suppress
from typing import IO

from PIL import Image, UnidentifiedImageError
from PIL.Image import Transpose

# That module warns of damaged EXIF entries, which do not matter here.
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")
# A phone's 108 megapixels would pass for an attack. Pillow still refuses a picture of over 179.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

_JPEG_EXIF = re.compile(rb"\xff\xe1..(Exif)\0\0", re.DOTALL)
_ORIENTATION = 0x0112
_TURNS = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
# The standard asks for type 3. Cameras also write the other integers, and a digit as text.
_FORMATS = {1: "B", 2: "c", 3: "H", 4: "I", 6: "b", 7: "B", 8: "h", 9: "i"}


def open_upright(file: IO[bytes], formats: tuple[str, ...]) -> Image.Image:
    """A picture with no readable orientation stays as it is, as it does in viewers."""
    picture = _open(file, formats)
    picture.load()  # which turns a TIFF file itself, and finds EXIF data that follows the pixels
    turn = None
    with suppress(Exception):  # Pillow reports damaged metadata with every type of exception
        # Pillow also knows the other places where an orientation may be, such as XMP.
        turn = _TURNS.get(_in_exif(picture.info.get("exif", b"")) or picture.getexif()[_ORIENTATION])
    return picture if turn is None else picture.transpose(turn)


def _open(file: IO[bytes], formats: tuple[str, ...]) -> Image.Image:
    try:
        return Image.open(file, formats=formats)
    except UnidentifiedImageError:
        # Pillow reads a JPEG file's resolution as it opens it, and gives up on some odd entries.
        file.seek(0)
        content = file.read(2)
        if content != b"\xff\xd8" or not (exif := _JPEG_EXIF.search(content := content + file.read())):
            raise
        hidden = content[: exif.start(1)] + bytes(4) + content[exif.end(1) :]
        picture = Image.open(io.BytesIO(hidden), formats=["JPEG"])
        picture.info["exif"] = content[exif.start(1) :]
        return picture


def _in_exif(exif: bytes) -> int | None:
    """Reads this entry alone. Older Pillows stop at the first damaged one, which may come before it."""
    exif = exif.removeprefix(b"Exif\0\0")
    order = ">" if exif.startswith(b"MM") else "<"
    with suppress(struct.error, ValueError):
        (start,) = struct.unpack_from(f"{order}I", exif, 4)
        (count,) = struct.unpack_from(f"{order}H", exif, start)
        for entry in range(start + 2, start + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(f"{order}HH", exif, entry)
            if tag == _ORIENTATION and kind in _FORMATS:
                return int(*struct.unpack_from(order + _FORMATS[kind], exif, entry + 8))
    return None
