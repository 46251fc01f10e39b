"""Transparency, bit depth and metadata."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from lamina.data.images import decode_image
from lamina.errors import InputError
from tests.data.bench import images_of
from tests.data.test_images import COLOUR, saved
from tests.lab import png

RAMP = np.arange(256).reshape(16, 16, 1)


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def deep_png(samples, *chunks):
    """Pillow writes no 16-bit colour. Each row is filtered against the pixel to its left, as encoders do."""
    height, width, channels = samples.shape
    head = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    filtered = np.diff(np.ascontiguousarray(samples, ">u2").view(np.uint8), axis=1, prepend=np.uint8(0))
    body = zlib.compress(b"".join(b"\1" + row.tobytes() for row in filtered))
    return b"".join([png(COLOUR)[:8], chunk(b"IHDR", head), *chunks, chunk(b"IDAT", body), chunk(b"IEND", b"")])


def tags(*entries):
    """A TIFF header and directory, from each tag's number, type, count and value."""
    packed = [struct.pack("<HHII", *entry) for entry in sorted(entries)]
    return b"II*\0" + struct.pack("<IH", 8, len(entries)) + b"".join(packed) + bytes(4)


def tiff(body, width, height, bits, channels=1, *more, packed=False):
    body = zlib.compress(body) if packed else body
    own = {256: width, 257: height, 258: bits, 259: 8 if packed else 1, 262: 2 if channels == 3 else 1, 273: 300}
    own |= {277: channels, 278: height, 279: len(body)}
    return tags(*((tag, 3, 1, value) for tag, value in own.items()), *more).ljust(300, b"\0") + body


def palette(**options):
    image = Image.fromarray(np.uint8([[0, 1, 2]]), "P")
    image.putpalette([0, 0, 0] * 3)
    return saved(image, **options)


@pytest.mark.parametrize(
    ("content", "shades"),
    [
        (png(np.uint8([[[0, 0, 0, 0], [0, 0, 0, 51], [9, 9, 9, 255]]])), [255, 204, 9]),
        (png(np.uint8([[[0, 0], [55, 51], [9, 255]]])), [255, 215, 9]),
        (palette(transparency=bytes([0, 51, 255])), [255, 204, 0]),
        (palette(transparency=1), [0, 255, 0]),
        (saved(Image.fromarray(np.uint8([[3, 4]])), "GIF", transparency=3, optimize=False), [255, 4]),
        (saved(Image.fromarray(np.uint8([[3, 4]])), transparency=3), [255, 4]),
        (saved(Image.fromarray(np.uint8([[[3, 3, 3], [4, 4, 4]]])), transparency=(3, 3, 3)), [255, 4]),
        (deep_png(np.array([[[0, 0], [0, 13107], [2560, 65535]]])), [255, 204, 10]),
        (deep_png(np.array([[[0, 0, 0, 13107], [2560, 2560, 2560, 65535]]])), [204, 10]),
        (deep_png(np.array([[[513], [514]]]), chunk(b"tRNS", b"\2\1")), [255, 2]),
        (deep_png(np.array([[[513] * 3, [514] * 3]]), chunk(b"tRNS", b"\2\1" * 3)), [255, 2]),
    ],
    ids=range(11),
)
def test_transparency_is_laid_on_white(content, shades):
    assert all(channel.tolist() == shades for channel in decode_image(content)[0].T)


@pytest.mark.parametrize("side", [4, 70])
def test_strokes_on_a_clear_ground_are_stored_as_their_picture_on_white(bench, side):
    alpha = np.eye(side, dtype=np.uint8)[..., None] * 255
    bench.file("clear/a/a.png", png(np.concatenate([0 * alpha] * 3 + [alpha], axis=2)))
    bench.file("white/a/a.png", png(np.repeat(255 - alpha, 3, axis=2)))
    clear, white = bench.read("clear"), bench.read("white")
    np.testing.assert_array_equal(images_of(clear), images_of(white))
    assert clear.rows_also_in(white) == 1
    bench.file("clear/a/a.png", png(np.concatenate([alpha] * 4, axis=2)))
    with pytest.raises(InputError, match="vanishes when it is laid on white"):
        bench.read("clear")


FORMS = {
    "grey.png": deep_png,
    "colour.png": lambda deep: deep_png(deep.repeat(3, axis=2)),
    "alpha.png": lambda deep: deep_png(np.concatenate([deep, 0 * deep + 65535], axis=2)),
    "colour.tif": lambda deep: tiff(deep.repeat(3, axis=2).astype("<u2").tobytes(), 16, 16, 16, 3),
    "packed.tif": lambda deep: tiff(deep.repeat(3, axis=2).astype("<u2").tobytes(), 16, 16, 16, 3, packed=True),
    "colour.ppm": lambda deep: b"P6 16 16 65535 " + deep.repeat(3, axis=2).astype(">u2").tobytes(),
    "grey.pgm": lambda deep: b"P5 16 16 65535 " + deep.astype(">u2").tobytes(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_bit_of_a_16_bit_file_is_read(form):
    for white, pixel_range in ((1023, [0, 1023]), (65535, None)):
        assert (decode_image(FORMS[form](RAMP * white // 255), pixel_range) == RAMP).all()


def test_a_file_that_states_its_depth_needs_no_range():
    assert decode_image(tiff(bytes.fromhex("fff800"), 2, 1, 12)).ravel().tolist() == [255, 128]
    assert decode_image(b"P5 2 1 1023 " + struct.pack(">HH", 1023, 512), [0, 1023]).ravel().tolist() == [255, 128]


@pytest.mark.parametrize("side", [1, 5])
@pytest.mark.parametrize(("kind", "white"), [("u2", 255), ("u2", 1023), ("u2", 4095), ("i4", 70_000), ("f4", 1)])
def test_deep_pictures_are_refused_until_one_range_is_given_for_all(bench, kind, white, side):
    bright = np.tile(RAMP[..., 0], (side, side))
    for name, shades in {"bright": bright, "dark": bright // 8}.items():
        bench.file(f"set/a/{name}.tif", saved(Image.fromarray((shades * white / 255).astype(kind)), "TIFF"))
    with pytest.raises(InputError, match=rf"bit depth.*`pixel_range: \[0, {white}\]`"):
        bench.read("set")
    found = images_of(bench.read("set", pixel_range=[0, white]))
    np.testing.assert_array_equal(np.squeeze(found), [bright, bright // 8])
    assert not bench.notices
    bench.read("set", pixel_range=[0, white / 2])
    assert bench.said("bright.tif: values beyond `pixel_range` become black or white (1 such")


def test_the_dark_rows_of_true_16_bit_data_stay_dark(bench):
    bench.file("set/a/1.png", deep_png(RAMP * 4))
    bench.file("set/a/2.png", deep_png(RAMP * 257))
    np.testing.assert_array_equal(images_of(bench.read("set", limit={"test": 1})), [RAMP // 64])


def test_a_reader_s_pictures_are_treated_as_files_are(bench):
    bench.file("a.png", deep_png(np.array([[[1023, 1023, 1023, 65535], [512, 512, 512, 65535], [0, 0, 0, 0]]])))
    code = "from PIL import Image\ndef read(path):\n    yield {'image': Image.open(path), 'label': 'a'}\n"
    plugins = {"own": f"{bench.file('own.py', code)}:read"}
    split = bench.read("a.png", reader="own", plugins=plugins, pixel_range=[0, 1023])
    assert images_of(split)[0][0, :, 0].tolist() == [255, 128, 255]


TURNED = (274, 3, 1, 6)
HUGE = zlib.compress(b" " * 3_000_000 + b'tiff:Orientation="6"')


def with_chunks(*chunks, at=33):
    return png(COLOUR)[:at] + b"".join(chunks) + png(COLOUR)[at:]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("exif", "turns"),
    [
        (tags(TURNED, (282, 2, 3, 0x3237)), -1),
        (tags(TURNED, (282, 1, 1, 72), (296, 3, 1, 2)), -1),
        (tags(TURNED, (271, 2, 99, 9_999)), -1),
        (tags(TURNED, (34665, 2, 2, 65)), -1),
        (tags((274, 1, 1, 6)), -1),
        (tags((274, 2, 2, ord("6"))), -1),
        (tags(TURNED, (282, 3, 1, 1))[:25], -1),
        (b"no tags at all", 0),
    ],
    ids=range(8),
)
def test_odd_exif_neither_breaks_a_picture_nor_hides_its_orientation(kind, exif, turns):
    image = Image.fromarray(COLOUR)
    expected = np.rot90(decode_image(saved(image, kind)), turns)
    np.testing.assert_array_equal(decode_image(saved(image, kind, exif=b"Exif\0\0" + exif)), expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "content",
    [
        with_chunks(chunk(b"zTXt", b"Comment\0\0" + HUGE), chunk(b"eXIf", tags(TURNED))),
        with_chunks(chunk(b"iCCP", b"profile\0\0" + HUGE), chunk(b"eXIf", tags(TURNED))),
        with_chunks(chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + HUGE), at=-12),
        with_chunks(chunk(b"pHYs", b"\0"), chunk(b"tEXt", b"a\0b")[:-4] + bytes(4), chunk(b"eXIf", tags(TURNED))),
        tiff(COLOUR.tobytes(), 4, 6, 8, 3, TURNED, (700, 2, 2, 65), (40965, 4, 1, 9_999)),
        tiff(COLOUR.tobytes(), 4, 6, 8, 3, TURNED, (282, 2, 2, 65), (283, 2, 2, 65), (296, 3, 1, 3), packed=True),
    ],
    ids=range(6),
)
def test_large_or_damaged_metadata_leaves_the_upright_picture(content):
    np.testing.assert_array_equal(decode_image(content), np.rot90(COLOUR, -1))
