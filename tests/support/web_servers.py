"""Loopback web servers that show what really reached them, and code that calls from a sandbox."""

import datetime
import gzip
import ipaddress
import json
import shlex
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.raw_mcp import PATIENCE

GREETING = "hello from outside"


def execute(agent, language, code):
    """The result of code that the policy allows."""
    answer = agent.call("sandbox.exec", language=language, code=code)
    assert answer["decision"] == "allow", answer
    return answer["result"]


def output(agent, code, language="bash"):
    """What code printed. It must succeed."""
    result = execute(agent, language, code)
    assert result["exit_code"] == 0, result
    return result["stdout"]


def curl(agent, words):
    """The status, and all that was printed before it."""
    text, _, status = output(agent, f"curl -sS -w '\\n%{{http_code}}' {words}").rpartition("\n")
    return int(status), text


def visit(agent, site):
    """`reached` if the site heard a request. Otherwise the code of the proxy's refusal."""
    before = len(site.heard)
    # With no loopback address listed, clients are told to keep the loopback inside the sandbox.
    status, text = curl(agent, f"--noproxy '' {shlex.quote(site.url)}/")
    assert len(site.heard) - before == (status == 200), text
    return "reached" if status == 200 else text.partition("(")[2].partition(")")[0]


def certify(folder):
    """Writes `ca.pem`, and returns a context for a server on 127.0.0.1 that it vouches for."""
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    root_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    root, name = (x509.Name.from_rfc4514_string(f"CN={word}") for word in ("root", "site"))

    def issue(subject, holder, *extensions):
        public, serial = holder.public_key(), x509.random_serial_number()
        draft = x509.CertificateBuilder(root, subject, public, serial, now - day, now + day)
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(root_key.public_key()),
        ):
            critical = isinstance(extension, x509.BasicConstraints)
            draft = draft.add_extension(extension, critical)
        return draft.sign(root_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    signs = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    folder.mkdir()
    (folder / "ca.pem").write_bytes(issue(root, root_key, x509.BasicConstraints(True, 0), signs))
    (folder / "site.pem").write_bytes(issue(name, key, names) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "site.pem")
    return context


class Site(ThreadingHTTPServer):
    """With a folder for its certificates it speaks HTTPS. With `accepts` it wants a key."""

    def __init__(self, folder=None, accepts=None, at=("127.0.0.1", 0)):
        super().__init__(at, Handler)
        self.accepts, self.heard, self.proceed = accepts, [], threading.Event()
        self.port, self.pages = self.server_address[1], {}
        self.host = f"{at[0]}:{self.port}"
        self.url = f"{'https' if folder else 'http'}://{self.host}"
        if folder:
            self.ca = folder / "ca.pem"
            options = {"server_side": True, "do_handshake_on_connect": False}
            self.socket = certify(folder).wrap_socket(self.socket, **options)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.proceed.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients are cut off on purpose."""


class Handler(BaseHTTPRequestHandler):
    """The last segment of the path says how to answer."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        site, url = self.server, urlsplit(self.path)
        heard = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=b"")
        site.heard.append(heard)
        for piece in self.pieces():
            heard.body += piece
        key = self.headers.get("X-Api-Key") or self.headers.get("Authorization", "")
        key = key.removeprefix("Bearer ")
        if site.accepts and not site.accepts(key):
            return self.answer(401, [b"unknown key"])
        match url.path.rpartition("/")[2]:
            case "redirect":
                self.answer(302, [], Location=dict(parse_qsl(url.query))["to"])
            case "events":
                self.answer(200, self.events())
            case "echo":
                self.answer(200, [json.dumps({"key": key}).encode()], Echo=key, Kept="yes")
            case "trickle":
                self.answer(200, [bytes([byte]) for byte in f"<{key}>".encode()])
            case "gzip":
                self.answer(200, [gzip.compress(key.encode())], **{"Content-Encoding": "gzip"})
            case _:
                self.answer(200, [site.pages.get(url.path, GREETING).encode()])

    do_POST = do_DELETE = do_GET

    def pieces(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            yield self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size + 2)[:-2]
        self.rfile.readline()

    def events(self):
        yield b"data: one\n"
        self.server.proceed.wait(PATIENCE)
        yield b"data: two\n"

    def answer(self, status, chunks, **headers):
        self.send_response(status)
        for name, value in {**headers, "Transfer-Encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
