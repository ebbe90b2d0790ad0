"""RapidOCR reads a page on anycl, with only `install()` added.

pip install rapidocr-onnxruntime
python examples/read_page.py [PICTURE]    # without a picture, it draws one
"""

import sys

from PIL import Image, ImageDraw, ImageFont

import anycl.onnxruntime

LINES = [
    "Neural networks on any device",
    "The quick brown fox jumps over the lazy dog",
    "Invoice 2041: 318.50 EUR",
]


def drawn_page() -> Image.Image:
    page = Image.new("RGB", (800, 600), "white")
    for number, line in enumerate(LINES):
        ImageDraw.Draw(page).text((40, 60 + 90 * number), line, "black", ImageFont.load_default(32))
    return page


def main() -> None:
    anycl.onnxruntime.install()
    from rapidocr_onnxruntime import RapidOCR

    found, _ = RapidOCR()(sys.argv[1] if len(sys.argv) > 1 else drawn_page())
    print(f"Read on {anycl.get_device().name}:")
    for _, text, confidence in found or []:
        print(f"{confidence:.2f}  {text}")


if __name__ == "__main__":
    main()
