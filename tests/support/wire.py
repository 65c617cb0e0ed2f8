"""The wire format as docs/wire-format.md gives it, on PyJWT. It shares no code with the product."""

import base64
import hashlib
import hmac
import json

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jwt.algorithms import OKPAlgorithm

LINK = "leastwise-link+jwt"
ENVELOPE = "leastwise-envelope+jwt"
CHECKPOINT = "leastwise-checkpoint+jwt"

JWS = jwt.PyJWS()
# The same signature under another name, so that only the check of `alg` can refuse it.
JWS.register_algorithm("Ed25519", OKPAlgorithm())


def b64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def unb64(text):
    return base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))


def digest(data):
    return b64(hashlib.sha256(data.encode() if isinstance(data, str) else data).digest())


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def key_named(name):
    return Ed25519PrivateKey.from_private_bytes(hashlib.sha256(name.encode()).digest())


def agent_key(root, agent):
    seed = hmac.digest(root.private_bytes_raw(), f"leastwise v1 key {agent}".encode(), "sha256")
    return Ed25519PrivateKey.from_private_bytes(seed)


def jwk(key):
    return {"kty": "OKP", "crv": "Ed25519", "x": b64(key.public_key().public_bytes_raw())}


def thumbprint(public):
    return digest(compact({name: public[name] for name in ("crv", "kty", "x")}))


def sign(claims, key, typ, alg="EdDSA", **header):
    """`claims` may be JSON text. HS256 takes the public key as its secret, as a forger would."""
    payload = claims if isinstance(claims, str) else compact(claims)
    secret = {"none": None, "HS256": key.public_key().public_bytes_raw()}.get(alg, key)
    header = {"typ": typ, "kid": thumbprint(jwk(key)), **header}
    return JWS.encode(payload.encode(), secret, alg, header)


def peek(jws):
    return json.loads(unb64(jws.split(".")[1]))


def altered(jws, **changes):
    """Other claims under the old signature."""
    header, _, signature = jws.split(".")
    return f"{header}.{b64(compact(peek(jws) | changes).encode())}.{signature}"


def verify(jws, public, typ, audience=None):
    header = {"alg": "EdDSA", "typ": typ, "kid": thumbprint(public)}
    assert jwt.get_unverified_header(jws) == header
    return jwt.decode(jws, jwt.PyJWK(public), algorithms=["EdDSA"], audience=audience)


def verify_chain(token, jwks):
    """The claims of each link, once its signature holds and it is bound to the one before."""
    issuer, prev, links = jwt.get_unverified_header(token[0])["kid"], None, []
    [public] = [key for key in jwks["keys"] if key["kid"] == issuer]
    for jws in token:
        link = verify(jws, public, LINK)
        assert (link["iss"], link.get("prev"), link["depth"]) == (issuer, prev, len(links))
        issuer, prev, public = link["sub"], digest(jws), link["cnf"]["jwk"]
        links.append(link)
    return links
