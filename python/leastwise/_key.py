"""An agent's own Ed25519 key. Only this file needs `cryptography`, and only once a key is made."""

import base64
import hashlib
import importlib
import json
import os
import secrets
import time
from pathlib import Path
from typing import Any

from ._errors import Error


def b64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def unb64(text: str) -> bytes:
    return base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)


def digest(data: bytes) -> str:
    return b64(hashlib.sha256(data).digest())


def jwk_of(key: "Key | str | None") -> dict[str, str] | None:
    if key is None:
        return None
    # In this order, its JSON is what RFC 7638 takes the thumbprint of.
    return {"crv": "Ed25519", "kty": "OKP", "x": key if isinstance(key, str) else key.public}


class Key:
    """`Key()` makes a new one. `public` is the `x` of its JWK, and `id` its thumbprint."""

    __slots__ = ("_private", "id", "public")

    def __init__(self) -> None:
        self._hold(_cryptography("asymmetric.ed25519").Ed25519PrivateKey.generate())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Key":
        """Reads PKCS#8 PEM, as `save` and `openssl genpkey -algorithm ed25519` write it."""
        read = _cryptography("serialization").load_pem_private_key
        try:
            private = read(Path(path).read_bytes(), None)
        except OSError as error:
            raise Error("bad_setup", f"can't read {path}: {error.strerror}") from None
        except (ValueError, TypeError):
            private = None
        if not isinstance(private, _cryptography("asymmetric.ed25519").Ed25519PrivateKey):
            raise Error("bad_setup", f"{path} is not an unencrypted Ed25519 private key in PEM")
        key = cls.__new__(cls)
        key._hold(private)
        return key

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a new file that only its owner can read. It replaces none."""
        forms = _cryptography("serialization")
        form = forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(self._private.private_bytes(*form))

    def proof(self, method: str, url: str, credential: str | None = None) -> str:
        """The `DPoP` header of one request (RFC 9449), as for a client of `/mcp`."""
        header = {"typ": "dpop+jwt", "alg": "EdDSA", "jwk": jwk_of(self)}
        target = url.partition("#")[0].partition("?")[0]
        claims = {
            "jti": secrets.token_urlsafe(16),
            "htm": method,
            "htu": target,
            "iat": int(time.time()),
        }
        if credential is not None:
            claims["ath"] = digest(credential.encode())
        return self._sign(f"{b64(_compact(header))}.{b64(_compact(claims))}")

    def __repr__(self) -> str:
        return f"<Key {self.public}>"

    def __reduce__(self) -> str:
        raise TypeError("a key can't be pickled")

    def _hold(self, private: Any) -> None:
        self._private = private
        self.public: str = b64(private.public_key().public_bytes_raw())
        self.id: str = digest(_compact(jwk_of(self)))

    def _sign(self, unsigned: str) -> str:
        return f"{unsigned}.{b64(self._private.sign(unsigned.encode()))}"


def _compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _cryptography(module: str) -> Any:
    try:
        return importlib.import_module(f"cryptography.hazmat.primitives.{module}")
    except ImportError:
        raise Error(
            "bad_setup",
            "an agent's own key needs the `cryptography` package: install leastwise[key]",
        ) from None
