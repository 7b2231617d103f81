"""Writes JPEG files, and a checksum of what TensorFlow makes of each with many options.

It needs TensorFlow, Pillow and libjpeg-turbo's `cjpeg`; the tests do not. The defaults give tests/jpeg. For a
wider comparison, raise them, run `cargo test -p tensorkiln-host jpeg`, and restore that folder.
"""

import argparse
import io
import random
import re
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "jpeg"

Encoder = Callable[[Image.Image, int], bytes]


def picture(largest: int) -> Image.Image:
    """Smooth colours, hard edges and some noise."""
    size = random.randint(largest // 3, largest), random.randint(largest // 3, largest)
    size = size if random.random() < 0.85 else (random.randint(1, 17), random.randint(1, 17))
    numbers = np.random.default_rng(random.getrandbits(32))
    smooth, hard = (
        np.asarray(Image.fromarray(numbers.integers(0, 256, (5, 5, 3), np.uint8)).resize(size, method), float)
        for method in (Image.Resampling.BICUBIC, Image.Resampling.NEAREST)
    )
    noise = numbers.normal(0, random.choice([0, 4, 40]), smooth.shape)
    return Image.fromarray((0.7 * smooth + 0.7 * hard - 50 + noise).clip(0, 255).astype(np.uint8))


def cjpeg(flags: str, scans: str = "") -> Encoder:
    def encode(image: Image.Image, quality: int) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            image.save(f"{folder}/image.ppm")
            Path(folder, "scans").write_text(scans)
            command = ["cjpeg", "-quality", str(quality), *flags.split(), *(["-scans", "scans"] if scans else [])]
            return subprocess.run([*command, "image.ppm"], cwd=folder, check=True, capture_output=True).stdout

    return encode


def cmyk(**options: Any) -> Encoder:
    def encode(image: Image.Image, quality: int) -> bytes:
        file, black = io.BytesIO(), image.convert("L").transpose(Image.Transpose.ROTATE_180).point(lambda x: x // 2)
        Image.merge("CMYK", [*image.split(), black]).save(file, "JPEG", quality=quality, optimize=True, **options)
        return file.getvalue()

    return encode


def edited(encode: Encoder, old: bytes, new: bytes) -> Encoder:
    return lambda image, quality: encode(image, quality).replace(old, new)


ADOBE = b"Adobe\x00\x64\x00\x00\x00\x00"
KINDS = {
    **{it: cjpeg(f"-optimize -sample {it}") for it in ["1x1", "2x1", "1x2", "2x2", "4x1", "1x4", "4x2", "3x2"]},
    **{f"progressive_{it}": cjpeg(f"-progressive -sample {it}") for it in ["1x1", "2x1", "2x2"]},
    "mixed_sampling": cjpeg("-optimize -sample 2x2,2x1,1x2"),
    "coarse_brightness": cjpeg("-optimize -sample 1x1,2x2,2x2"),
    "grey": cjpeg("-optimize -grayscale"),
    "grey_2x2": cjpeg("-optimize -grayscale -sample 2x2"),
    "grey_progressive": cjpeg("-progressive -grayscale"),
    "rgb": cjpeg("-optimize -rgb"),
    "rgb_by_ids": edited(cjpeg("-optimize -rgb -sample 2x2"), b"Adobe", b"Other"),
    "cmyk": cmyk(),
    "cmyk_plain": edited(cmyk(progressive=True), b"Adobe", b"Other"),
    "ycck": edited(cmyk(subsampling=2), ADOBE + b"\x00", ADOBE + b"\x02"),
    "restarts": cjpeg("-optimize -restart 2B"),
    "restarts_progressive": cjpeg("-progressive -restart 3B"),
    "restart_lost": edited(cjpeg("-optimize -restart 1B"), b"\xff\xd1", b""),
    "restart_misnumbered": edited(cjpeg("-optimize -restart 1B"), b"\xff\xd2", b"\xff\xd0"),
    "scan_for_each": cjpeg("-optimize", "0; 1; 2;"),
    "bits_left_out": cjpeg("", "0 1 2: 0 0 0 1; 0: 1 63 0 2; 1: 1 2 0 0;"),
    "standard_tables": edited(cjpeg(""), b"\xff\xc4", b"\xff\xfe"),
}


def can_be_recovered(file: bytes, length: int) -> bool:
    """TensorFlow may never return from a last byte of 0xff, and makes up the rest of a header that is cut."""
    headers = [found.start() for found in re.finditer(rb"\xff[\xc0-\xcf\xda-\xfe]", file)]
    cuts_header = any(at < length < at + 2 + int.from_bytes(file[at + 2 : at + 4], "big") for at in headers)
    return file[length - 1] != 0xFF and not cuts_header


def case(name: str, file: bytes, is_plain: bool) -> str:
    """The file's name, the bytes to keep, the op, its attrs, the crop, and the result's shape and CRC-32."""
    op = "DecodeJpeg" if is_plain else random.choice(["DecodeJpeg"] * 5 + ["DecodeAndCropJpeg"] * 4 + ["DecodeImage"])
    length, crop = len(file), []
    choices: dict[str, list[Any]] = {} if is_plain else {"channels": [0, 1, 3, 3]}
    if not is_plain and op != "DecodeImage":
        choices |= {"ratio": [1, 1, 1, 2, 4, 8], "fancy_upscaling": [True, True, False]}
        choices["dct_method"] = ["INTEGER_FAST", "INTEGER_ACCURATE"]
        if random.random() < 0.4:
            length = random.choice([length - 1, length - 2, *random.choices(range(length // 4, length), k=8)])
            choices["try_recover_truncated"] = [False, True] if can_be_recovered(file, length) else [False]
            # For a crop with no row present, TensorFlow gives black or fails, as it happens.
            choices["acceptable_fraction"] = [0.0 if op == "DecodeJpeg" else 0.1, 0.25, 0.5, 1.0]
        if op == "DecodeAndCropJpeg" and name.startswith("4x2"):
            choices["ratio"] = [1, 8]  # At the others, TensorFlow leaves half of the colours unwritten.
    attrs = {key: random.choice(values) for key, values in choices.items()}
    inputs: dict[str, Any] = {"contents": file[:length]}
    if op == "DecodeAndCropJpeg":
        sizes = -(-tf.image.extract_jpeg_shape(file).numpy()[:2] // attrs["ratio"])
        starts = [random.randrange(size) for size in sizes]
        crop = starts + [random.randint(1, size - start) for size, start in zip(sizes, starts, strict=True)]
        inputs["crop_window"] = crop
    try:
        pixels = getattr(tf.raw_ops, op)(**inputs, **attrs).numpy()
        result = f"{list(pixels.shape)} {zlib.crc32(pixels.tobytes()):08x}"
    except tf.errors.InvalidArgumentError:
        result = "error"
    settings = " ".join(f"{key}={value}" for key, value in attrs.items())
    return "\t".join([name, str(length), op, settings, " ".join(map(str, crop)), result])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1, help="of each kind")
    parser.add_argument("--cases", type=int, default=20, help="for each file")
    parser.add_argument("--largest", type=int, default=56, help="side of a picture")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random.seed(options.seed)
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    lines = []
    for number in range(options.files):
        for kind, encode in KINDS.items():
            name = f"{kind}{f'_{number}' if number else ''}.jpg"
            file = encode(picture(options.largest), random.choice([5, 30, 50, 75, 75, 90, 100]))
            (FOLDER / name).write_bytes(file)
            lines += [case(name, file, is_plain=index == 0) for index in range(options.cases)]
    (FOLDER / "cases.tsv").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
