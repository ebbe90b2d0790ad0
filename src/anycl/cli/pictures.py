"""Turns a picture file into a model's input."""

import math
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from anycl.cli.shapes import parse_sizes, shape_text
from anycl.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LARGEST_SIDE = 1 << 14
# HEIC is listed so that a folder job reports such pictures, and does not pass over them.
SUFFIXES = frozenset({
    ".apng", ".avif", ".bmp", ".gif", ".heic", ".heif", ".ico", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg",
    ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp",
})  # fmt: skip
# Left to itself, Pillow would also hand PostScript to another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "ICO", "TGA")


@dataclass(frozen=True)
class PictureOptions:
    """The steps from a picture to numbers, in order. Sizes are (height, width)."""

    resize: tuple[int, ...] | None = None
    crop: tuple[int, ...] | None = None
    bgr: bool = False
    white: float | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    @classmethod
    def parse(
        cls, *, resize: str | None, crop: str | None, bgr: bool, white: float | None, mean: str, std: str
    ) -> "PictureOptions":
        means, deviations = _numbers("--mean", mean), _numbers("--std", std)
        if min(deviations) <= 0 or (white is not None and not 0 < white < math.inf):
            raise InputError("--std and --white must be positive")
        if white is None and max(means) > 1:
            raise InputError(f"--mean {mean} is past white, which is 1: add --white 255, or divide it by 255")
        return cls(_size("--resize", resize), _size("--crop", crop), bgr, white, means, deviations)


def _numbers(option: str, text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(float(part) for part in text.strip("[]() ").replace(",", " ").split())
    except ValueError:
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise InputError(
            f"{option} takes one number, or one for each channel as in 0.5,0.4,0.3; not {text!r}"
        )
    if len(numbers) == 2:
        raise InputError(f"{option} {text} is two numbers: write decimals with a point")
    return numbers


def _size(option: str, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    sizes = parse_sizes(option, text)
    if len(sizes) > 2 or not all(0 < size <= _LARGEST_SIDE for size in sizes):
        raise InputError(f"{option} takes SIDE or HEIGHTxWIDTH, from 1 to {_LARGEST_SIDE}; not {text!r}")
    return (sizes * 2)[:2]


class PictureReader:
    """Reads pictures for one input. `usual` is its shape, with an int wherever the model suggests one."""

    def __init__(self, name: str, dtype: Any, usual: tuple[Any, ...] | None, options: PictureOptions) -> None:
        self._dtype, self._options = np.dtype(np.float32 if dtype is None else dtype), options
        self._axes = _axes(name, usual)
        sizes = {
            axis: size for axis, size in zip(self._axes, usual or (), strict=False) if isinstance(size, int)
        }
        self._channels = sizes.get("C", 3 if "C" in self._axes else 1)
        self._size = options.resize or options.crop or (sizes.get("H"), sizes.get("W"))
        self._whole_numbers = self._dtype.kind in "biu"
        if self._whole_numbers and self._dtype != np.uint8:
            raise InputError(f"input {name!r} takes {self._dtype}, not a picture: give a .npy file")
        if self._whole_numbers and (options.mean, options.std, options.white or 255) != ((0,), (1,), 255):
            raise InputError(f"input {name!r} takes bytes, so --mean, --std and --white do not apply")
        for option, values in (("--mean", options.mean), ("--std", options.std)):
            if len(values) not in (1, self._channels):
                raise InputError(
                    f"{option} has {len(values)} numbers; input {name!r} has {self._channels} channels"
                )

    def read(self, file: IO[bytes]) -> np.ndarray:
        """A batch of one. An error gives the cause, and leaves naming the file to the caller."""
        from PIL import UnidentifiedImageError

        from anycl.cli.orientation import open_upright

        try:
            pixels, white = self._pixels(open_upright(file, _FORMATS))
        except UnidentifiedImageError:
            raise InputError(
                "it is not a picture in a format that anycl reads, nor named .npy or .npz"
            ) from None
        except InputError:
            raise
        except Exception as error:  # Pillow's decoders report damage with every type of exception
            raise InputError(f"the picture cannot be decoded: {error}") from None
        return self._arranged(self._scaled(pixels, white))

    def _pixels(self, picture: "Image") -> tuple[np.ndarray, float]:
        """Height by width by channels, and the value of white."""
        from PIL import Image

        if picture.mode == "I" and picture.format == "TIFF":
            raise InputError("it holds signed or 32-bit integers, so white is unknown: save it as .npy")
        if picture.mode.startswith(("I", "F")):
            # Pillow's own conversion would clip these deep greys at 255.
            grey, white = np.asarray(picture, np.float32), 1 if picture.mode == "F" else 65535
            if not 0 <= grey.min() <= grey.max() <= white:
                raise InputError(
                    f"its values are not within 0 to {white}, so white is unknown: save it as .npy"
                )
            grey = np.asarray(self._fitted(Image.fromarray(grey)))
            return np.dstack([grey, grey, grey, np.full_like(grey, white)][: self._channels]), white
        if picture.has_transparency_data and self._channels != 4:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        return np.atleast_3d(np.asarray(self._fitted(picture.convert(_MODES[self._channels])))), 255

    def _fitted(self, picture: "Image") -> "Image":
        from PIL.Image import Resampling

        height, width = self._size
        across, down = width and width / picture.width, height and height / picture.height
        if self._options.crop:
            across = down = max(across or 1, down or 1)
        # A side that nothing fixes keeps the picture's proportions.
        width = max(1, int(picture.width * (across or down or 1) + 1e-6))
        height = max(1, int(picture.height * (down or across or 1) + 1e-6))
        if not self._options.crop:
            return picture.resize((width, height), Resampling.BILINEAR)
        rows, columns = self._options.crop
        if rows > height or columns > width:
            raise InputError(f"--crop {rows}x{columns} does not fit in the resized picture, {height}x{width}")
        # Only the part that is kept is resized, however long the picture is.
        left, top = round((width - columns) / 2), round((height - rows) / 2)
        box = np.array([left, top, left + columns, top + rows]) * (picture.size * 2) / ((width, height) * 2)
        return picture.resize((columns, rows), Resampling.BILINEAR, box=tuple(box))

    def _scaled(self, pixels: np.ndarray, white: float) -> np.ndarray:
        options = self._options
        if options.bgr and self._channels > 1:
            pixels = pixels[..., [2, 1, 0, 3][: self._channels]]
        # Channels first, since NumPy is slow along an axis of three.
        planes = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
        if self._whole_numbers:
            return np.rint(planes * (255 / white))
        planes /= white / (options.white or 1)
        planes -= np.array(options.mean, np.float32)[:, None, None]
        planes /= np.array(options.std, np.float32)[:, None, None]
        return planes

    def _arranged(self, planes: np.ndarray) -> np.ndarray:
        return np.einsum(f"NCHW->{self._axes}", planes[None]).astype(self._dtype, order="C", copy=False)


def _axes(name: str, shape: tuple[Any, ...] | None) -> str:
    """The input's axes, as letters for batch, channels, height and width."""
    if shape is None:
        return "NCHW"
    layouts = {4: ("NCHW", "NHWC"), 3: ("CHW", "HWC")}.get(len(shape), ())
    for counts in ((3,), (1,), (4,)):
        for layout in layouts:
            if shape[layout.index("C")] in counts:
                return layout
    if len(shape) == 4 and not isinstance(shape[1], int):
        return "NCHW"
    if len(shape) == 3:
        return "NHW"
    raise InputError(
        f"input {name!r} has shape {shape_text(shape)}, which is not a picture's: give a .npy file"
    )
