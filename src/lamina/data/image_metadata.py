"""Of an image's metadata only the orientation matters, so nothing else in it may stand in the way of the pixels."""

import contextlib
import struct
import zlib
from collections.abc import Iterator
from typing import Any

from PIL import Image

_ORIENTATION = 274
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PNG, _EXIF = b"\x89PNG\r\n\x1a\n", b"Exif\0\0"
_MOST_TEXT = 2**26
_TIFF_METADATA = (282, 283, 296, 700, 33723, 34377, 34665, 34675, 34853, 40965)
"""The resolution, XMP, IPTC, Photoshop's, EXIF, the colour profile, GPS and interoperability."""

Bare = tuple[bytes, dict[str, Any]]


def upright(image: Image.Image, about: dict[str, Any] | None = None) -> Image.Image:
    """`about` is what `without_metadata` took out. `ImageOps.exif_transpose` fails on tags of odd types."""
    image.load()
    image.info.update(about or {})
    turn = None
    with contextlib.suppress(Exception):  # Pillow meets odd metadata with errors of any type.
        turn = _TURNS.get(image.getexif().get(_ORIENTATION, 1))
    if turn is None and isinstance(exif := image.info.get("exif"), bytes):
        turn = _TURNS.get(_orientation(exif.removeprefix(_EXIF)))
    return image if turn is None else image.transpose(turn)


def without_metadata(content: bytes) -> Bare:
    """The file with only what its pixels need, and the entries of Pillow's `info` that may hold its orientation."""
    if content.startswith(_PNG):
        return _bare_png(content)
    if content.startswith(b"\xff\xd8"):
        return _bare_jpeg(content)
    return _bare_tiff(content), {}


def _orientation(exif: bytes) -> int:
    """Pillow gives up at the first damaged tag, and takes a byte or a digit for no number."""
    order = _byte_order(exif)
    for _, entry in _entries(exif):
        tag, kind = struct.unpack_from(f"{order}HH", entry)
        if tag == _ORIENTATION:
            (value,) = struct.unpack_from(order + {3: "H", 4: "I", 8: "H", 9: "I"}.get(kind, "B"), entry, 8)
            return int(value - ord("0") if kind == 2 else value)
    return 1


def _byte_order(tiff: bytes) -> str:
    return "<" if tiff.startswith(b"II") else ">"


def _entries(tiff: bytes) -> Iterator[tuple[int, bytes]]:
    """The place and the 12 bytes of each tag in the first directory of a TIFF file, or of EXIF, which is one."""
    if not tiff.startswith((b"II*\0", b"MM\0*")):
        return
    with contextlib.suppress(struct.error):
        (start,) = struct.unpack_from(f"{_byte_order(tiff)}I", tiff, 4)
        (count,) = struct.unpack_from(f"{_byte_order(tiff)}H", tiff, start)
        for place in range(start + 2, start + 2 + 12 * count, 12):
            yield place, struct.unpack_from("12s", tiff, place)[0]


def _bare_tiff(content: bytes) -> bytes:
    if not (entries := list(_entries(content))):
        return content
    short, start = struct.Struct(f"{_byte_order(content)}H"), entries[0][0] - 2
    kept = [entry for _, entry in entries if short.unpack_from(entry)[0] not in _TIFF_METADATA]
    directory = short.pack(len(kept)) + b"".join(kept) + bytes(4)
    return content[:start] + directory + content[start + len(directory) :]


def _bare_png(content: bytes) -> Bare:
    kept, place = [_PNG], len(_PNG)
    about: dict[str, Any] = {}
    while place < len(content):
        end = place + 12 + int.from_bytes(content[place : place + 4])
        kind, body = content[place + 4 : place + 8], content[place + 8 : end - 4]
        if not kind[:1].islower() or kind == b"tRNS":
            kept.append(content[place:end])
        elif kind == b"eXIf":
            about["exif"] = body
        elif kind in (b"tEXt", b"zTXt", b"iTXt"):
            with contextlib.suppress(zlib.error, ValueError):
                about = _png_text(kind, body) | about
        place = end
    return b"".join(kept), about


def _png_text(kind: bytes, body: bytes) -> dict[str, str]:
    key, _, text = body.partition(b"\0")
    if key not in (b"XML:com.adobe.xmp", b"Raw profile type exif"):
        return {}
    packed = kind == b"zTXt" or (kind == b"iTXt" and text.startswith(b"\1"))
    text = text[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else text[packed:]
    return {key.decode(): (zlib.decompressobj().decompress(text, _MOST_TEXT) if packed else text).decode("latin-1")}


def _bare_jpeg(content: bytes) -> Bare:
    kept, place = [content[:2]], 2
    about: dict[str, Any] = {}
    while (marker := content[place : place + 2]) >= b"\xff\xc0" and marker not in (b"\xff\xda", b"\xff\xff"):
        end = place + 2 + int.from_bytes(content[place + 2 : place + 4])
        body = content[place + 4 : end]
        # A whole JFIF or Adobe segment says how the colours are coded.
        if marker < b"\xff\xe0" or (body.startswith((b"JFIF", b"Adobe")) and len(body) >= 12):
            kept.append(content[place:end])
        elif body.startswith(_EXIF):
            about.setdefault("exif", body)
        elif body.startswith(b"http://ns.adobe.com/xap/"):
            about["xmp"] = body
        place = end
    return b"".join([*kept, content[place:]]), about
