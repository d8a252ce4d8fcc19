"""Images as PNG bytes."""

from io import BytesIO

from PIL import Image


def as_png(image: Image.Image) -> bytes:
    """Lightly compressed, since a report waits for it."""
    buffer = BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
