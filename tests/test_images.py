"""Every kind of image decodes upright, with its contrast."""

import base64

import cv2
import numpy as np
import pytest
from helpers import photo, put
from layouts import BOXES, HEIGHT, ROWS, WIDTH, contents, kinds, xml
from PIL import Image

from nas_mask.data.images import DamagedImageError, load_image

# Stored 96x64 with a red patch at (16, 8, 48, 32), and marked to be turned clockwise, as a phone
# does. Our decoder has no encoder.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAADRpbG9jAAAAAERAAAIAAQAAAAABxQABAAAAAAAAACcAAgAAAAAB7AABAAAAAAAAACQAAAA4aWluZgAAAAAA"
    "AgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZlAgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADA"
    "aXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQAr"
    "QgEBA3AAAAMAkAAAAwAAAwAeoDCBBZbqSSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAAB"
    "AA0ABoAAAAAUaXNwZQAAAAAAAABgAAAAQAAAABBwaXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEF"
    "gQIDBIUAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAFNtZGF0AAAAIygBr1j1bN0P/53eyDEbz7S9P7+FQ278aMHX"
    "++QxrWlPgR+wAAAABkV4aWYAAE1NACoAAAAIAAEBEgADAAAAAQAGAAAAAAAA"
)


@pytest.mark.parametrize("kind", ["RGBA", "L", "P", "I;16", "WEBP"])
def test_images_are_decoded_by_content(kind, tmp_path):
    grey = np.zeros((HEIGHT, WIDTH), np.uint8)
    grey[16:80, 20:60] = 255
    image = Image.fromarray(grey.astype(np.uint16) * 257 if kind == "I;16" else grey)
    image = image if kind in ("I;16", "WEBP") else image.convert(kind)
    image.save(tmp_path / "a.jpg", "WEBP" if kind == "WEBP" else "PNG")
    put(tmp_path / "a.txt", ROWS)
    assert contents(tmp_path)["all"]["a"][0][1] == (20, 16, 60, 80)
    pixels = load_image(tmp_path / "a.jpg")
    assert pixels.shape == (HEIGHT, WIDTH, 3)
    assert pixels[18:78, 22:58].min() > 230 > pixels[90:].max()


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_before_the_exif_rotation_stay_on_their_object(orientation, tmp_path):
    stored = np.zeros((HEIGHT, WIDTH), np.uint8)
    stored[16:80, 20:60] = 255
    exif = Image.Exif()
    exif[274] = orientation
    for name in "ab":
        Image.fromarray(stored).save(tmp_path / f"{name}.jpg", exif=exif, quality=95)
    x, y, width, height = cv2.boundingRect(np.uint8(load_image(tmp_path / "a.jpg")[..., 0] > 127))
    upright = [("cat", (x, y, x + width, y + height))]
    put(tmp_path / "a.xml", xml(BOXES[:1]))
    put(tmp_path / "b.xml", xml(upright, (HEIGHT, WIDTH)))
    assert contents(tmp_path) == {"all": {"a": upright, "b": upright}}


@pytest.mark.parametrize("suffix", ["HEIC", "avif"])
def test_phone_formats_are_read_upright(suffix, tmp_path):
    path = put(tmp_path / f"a.{suffix}", HEIC)
    if suffix == "avif":
        stored, exif = np.zeros((64, 96, 3), np.uint8), Image.Exif()
        stored[8:32, 16:48, 0], exif[274] = 255, 6
        Image.fromarray(stored).save(path, exif=exif)
    pixels = load_image(path)
    assert pixels.shape == (96, 64, 3)
    assert cv2.boundingRect(np.uint8(pixels[..., 0] > 127)) == (32, 16, 24, 32)
    put(tmp_path / "a.xml", xml([("cat", (16, 8, 48, 32))], (96, 64)))
    assert contents(tmp_path) == {"all": {"a": [("cat", (32, 16, 56, 48))]}}
    with pytest.raises(DamagedImageError):
        load_image(put(path, path.read_bytes()[:-40]))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("suffix", "kind", "low", "high", "blemish"),
    [
        ("tif", np.uint16, 0, 4095, 65535),
        ("png", np.uint16, 29000, 29600, 0),
        ("tif", np.int16, -400, 900, 30000),
        ("tif", np.float32, 0, 1, np.nan),
        ("tif", np.float32, -12.5, 36.6, -9999),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_deep_images_keep_their_contrast(suffix, kind, low, high, blemish, channels, tmp_path):
    picture = photo(1)[..., :channels]
    deep = (low + picture / 255 * (high - low)).astype(kind)
    deep[0, 0] = blemish
    cv2.imwrite(str(path := tmp_path / f"a.{suffix}"), deep[..., ::-1])
    assert np.abs(load_image(path).astype(int) - picture)[1:].max() <= 8
    put(tmp_path / "a.txt", ROWS)
    assert kinds(tmp_path) == ["deep images"]


def test_a_picture_that_fills_16_bits_is_its_8_bit_self(tmp_path):
    picture = photo(1) // 4 * 3
    cv2.imwrite(str(tmp_path / "a.png"), picture[..., ::-1].astype(np.uint16) * 257)
    assert np.array_equal(load_image(tmp_path / "a.png"), picture)
