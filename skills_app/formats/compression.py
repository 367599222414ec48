"""Compresses what Skillward stores, and decompresses the bodies of replies."""

import gzip
import sys
import zlib
from collections.abc import Callable
from io import BytesIO

import brotli

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DAMAGED = (EOFError, OSError, zlib.error, brotli.error, zstd.ZstdError)
# No text in UTF-8 begins with these bytes.
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def compress_to_blocks(text: bytes, block_bytes: int) -> bytes:
    compressed = zstd.compress(text, level=1)
    return compressed + bytes(-len(compressed) % block_bytes)


def uncompressed(stored: bytes) -> bytes:
    """Takes either a text in UTF-8, or what `compress_to_blocks` made of one."""
    return zstd.ZstdDecompressor().decompress(stored) if stored.startswith(_ZSTD_MAGIC) else stored


def _inflate(body: bytes, size: int) -> bytes:
    # Some servers leave out the zlib header that the standard asks for.
    reader = zlib.decompressobj(zlib.MAX_WBITS if body[0] & 0xF == zlib.DEFLATED else -zlib.MAX_WBITS)
    return _whole(reader.decompress(body, size), size, has_ended=reader.eof and not reader.unused_data)


def _unbrotli(body: bytes, size: int) -> bytes:
    reader = brotli.Decompressor()
    return _whole(reader.process(body, output_buffer_limit=size), size, has_ended=reader.is_finished())


def _whole(plain: bytes, size: int, *, has_ended: bool) -> bytes:
    if len(plain) < size and not has_ended:
        raise EOFError
    return plain


# Each takes a body and a size. It stops once it has that many bytes, and raises one of DAMAGED if the body is faulty.
_DECOMPRESSORS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": lambda body, size: gzip.GzipFile(fileobj=BytesIO(body)).read(size),
    "zstd": lambda body, size: zstd.ZstdFile(BytesIO(body)).read(size),
    "deflate": _inflate,
    "br": _unbrotli,
}
_MAX_ENCODINGS = 3


def encodings_in(header: str) -> list[str]:
    """Returns the known encodings that a Content-Encoding names. Some servers put other things there, such as UTF-8."""
    names = (name.strip().removeprefix("x-") for name in header.lower().split(","))
    return [name for name in names if name in _DECOMPRESSORS]


def decompress(body: bytes, encodings: list[str], size: int) -> bytes:
    """A result of `size` bytes or more is not whole, and only shows that the body is at least that long."""
    if len(encodings) > _MAX_ENCODINGS:
        raise OSError
    for name in reversed(encodings):
        if not body or len(body := _DECOMPRESSORS[name](body, size)) >= size:
            break
    return body
