"""A folder of images, with a folder inside it for each class."""

import os
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from fedmerit.data.source import Request, Source
from fedmerit.data.table import MAX_BYTES, Table, listed
from fedmerit.errors import InputError

MAX_FILES = 1_000_000
MAX_PIXELS = 2**26
"""Of one image, as its file declares them."""
DRAFTED_SIDE = 64
"""The built-in models train on a CPU, so a draft asks for no larger images."""

# Pillow would also read formats that it hands to other programs.
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_SUFFIXES = {f".{name.lower()}" for name in _FORMATS} | {".jpg", ".jfif", ".pgm", ".pbm", ".tif"}
_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}
_SIDEWAYS = (5, 6, 7, 8)


@dataclass(frozen=True)
class Listing:
    images: dict[str, Path]
    """By their path within the folder, in an order that every system gives."""
    others: list[str]


def list_images(folder: Path) -> Listing:
    images, others = {}, []
    for count, path in enumerate(_files(folder), start=1):
        if count > MAX_FILES:
            raise InputError(f"{folder} has over the limit of {MAX_FILES:,} files. Use a part.")
        name = os.fsencode(path.relative_to(folder).as_posix()).decode(errors="backslashreplace")
        if path.suffix.lower() in _SUFFIXES and path.is_file():
            images[path] = unicodedata.normalize("NFC", name)  # macOS stores accents apart
        else:
            others.append(name)
    if not images:
        raise InputError(
            f"{folder} is a folder with no images. Name a file, or a folder that has a folder of "
            "PNG or JPEG files for each class."
        )
    in_order = sorted((name, path) for path, name in images.items())
    return Listing(dict(in_order), sorted(others))


def _files(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := Path(parent).resolve()) in seen:  # through a link
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(_is_meant, folders))
        yield from (Path(parent, name) for name in files if _is_meant(name))


def _is_meant(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _LITTER


def read_folder(request: Request) -> Source:
    folder, listing = request.path, list_images(request.path)
    if listing.others:
        strays = request.findings.dropped["not an image of a known kind"]
        strays.add(len(listing.others), f"{folder}, file {listed(listing.others, 3)}")
    names = list(listing.images)
    labels = np.array([name.partition("/")[0] if "/" in name else "" for name in names])
    if request.labelled and not any(labels):
        raise InputError(f"{folder} has no classes. Move its images into a folder for each class.")
    shape = request.image or _usual_shape(request, list(listing.images.values()))
    if shape[0] not in (1, 3):
        raise InputError(f"{folder}: the task's images have {shape[0]} channels. Use an .npz file.")
    if len(names) * shape[0] * shape[1] * shape[2] > MAX_BYTES:
        raise InputError(
            f"{folder}: {len(names):,} images of {shape} are over the limit of {MAX_BYTES:,} "
            "values. Use fewer, or a smaller data.image."
        )
    images = np.empty((len(names), *shape), np.uint8)
    for row, path in zip(images, listing.images.values(), strict=True):
        row[:] = _pixels(path, shape)
    table = Table(folder, [request.label], [labels], np.array(names), "file", images=images)
    return Source(len(names), [table])


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = InputError(f"{path} has over the limit of {MAX_PIXELS:,} pixels. Scale it down.")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(
            f"{path} cannot be read as an image ({error}). Replace or delete it."
        ) from None


def _usual_shape(request: Request, paths: list[Path]) -> tuple[int, int, int]:
    sizes: Counter[tuple[int, int]] = Counter()
    channels = 1
    for path in paths:
        with _opened(path) as image:
            is_sideways = image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
            sizes[image.size if is_sideways else (image.height, image.width)] += 1
            if Image.getmodebase(image.mode) != "L":
                channels = 3
    usual = sizes.most_common(1)[0][0]
    height, width = (max(round(side * min(DRAFTED_SIDE / max(usual), 1)), 1) for side in usual)
    if list(sizes) != [(height, width)]:
        request.findings.remarks.append(
            f"{request.path}: images are resized to {height} x {width}; data.image can change that"
        )
    return channels, height, width


def _pixels(path: Path, shape: tuple[int, int, int]) -> NDArray[Any]:
    channels, height, width = shape
    with _opened(path) as opened:
        image = _in_eight_bits(ImageOps.exif_transpose(opened))
        if image.has_transparency_data:  # what is hidden may be any colour
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        image = image.convert("L" if channels == 1 else "RGB")
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would make white of all above 255."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() >= 2**16:
        raise ValueError("its pixels are not of 8 or 16 bits, so their range is unknown")
    return Image.fromarray(np.round(values / 257).astype(np.uint8))
