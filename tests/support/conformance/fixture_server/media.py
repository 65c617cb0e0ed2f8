"""The smallest useful image, sound and embedded resource."""

import base64
import io
import struct
import wave
import zlib


def one_pixel_png():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    header = struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(bytes(2))) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def silent_wav():
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return buffer.getvalue()


def embedded(uri):
    resource = {"uri": uri, "mimeType": "text/plain", "text": "Embedded text."}
    return {"type": "resource", "resource": resource}


PNG = base64.b64encode(one_pixel_png()).decode()
IMAGE = {"type": "image", "mimeType": "image/png", "data": PNG}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": base64.b64encode(silent_wav()).decode()}
