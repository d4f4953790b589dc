"""Certificates for the hosts that we open, signed by the user's CA."""

import datetime
import os
import ssl
import tempfile
import time
from functools import lru_cache
from pathlib import Path

import structlog
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from sidecar.core.errors import Refusal
from sidecar.proxy.hosts import as_ip

_DAY = datetime.timedelta(days=1)

log = structlog.get_logger()


class Authority:
    """Follows its two files when they are rotated."""

    def __init__(self, certificate: Path, key: Path) -> None:
        self._files = certificate, key
        self._leaf_key = ec.generate_private_key(ec.SECP256R1())
        self._context = lru_cache(maxsize=256)(self._new_context)
        self._loaded = self._load()

    def context(self, host: str) -> ssl.SSLContext:
        try:
            self._loaded = self._load() if self._stamp() != self._loaded else self._loaded
        except (OSError, Refusal) as error:
            log.warning("keeping the last good CA", cause=str(error))
        return self._context(host, self._loaded, int(time.time() // _DAY.total_seconds()))

    def _stamp(self) -> tuple[int, ...]:
        return tuple(file.stat().st_mtime_ns for file in self._files)

    def _load(self) -> tuple[int, ...]:
        certificate, key = self._files
        try:
            stamp = self._stamp()
            chain = x509.load_pem_x509_certificates(certificate.read_bytes())
            signer = serialization.load_pem_private_key(key.read_bytes(), None)
        except OSError as error:
            raise Refusal(f"the CA cannot be read: {error}") from None
        except (ValueError, TypeError):
            raise Refusal(f"{certificate} and {key} must be PEM, with no password") from None
        if not isinstance(signer, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
            raise Refusal(f"{key} must be an RSA or ECDSA key")
        if signer.public_key() != chain[0].public_key():
            raise Refusal(f"{key} is not the key of the first certificate in {certificate}")
        if not any(getattr(each.value, "ca", False) for each in chain[0].extensions):
            raise Refusal(f"{certificate} is not a CA: it needs basicConstraints CA:TRUE")
        self._chain, self._signer = chain, signer
        return stamp

    def _new_context(self, host: str, stamp: tuple[int, ...], day: int) -> ssl.SSLContext:
        pem = serialization.Encoding.PEM
        password = os.urandom(32)
        data = self._leaf_key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(password)
        )
        data += b"".join(each.public_bytes(pem) for each in (self._issue(host), *self._chain))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        # The ssl module reads only files, and a sidecar may have no folder to write in.
        if hasattr(os, "memfd_create"):
            with os.fdopen(os.memfd_create("leaf"), "wb", buffering=0) as file:
                file.write(data)
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password=password)
        else:
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "leaf.pem")).write_bytes(data)
                context.load_cert_chain(path, password=password)
        return context

    def _issue(self, host: str) -> x509.Certificate:
        issuer, now = self._chain[0], datetime.datetime.now(datetime.UTC)
        address = as_ip(host)
        name = x509.IPAddress(address) if address else x509.DNSName(host)
        try:
            key_id = issuer.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
        except x509.ExtensionNotFound:
            key_id = x509.SubjectKeyIdentifier.from_public_key(issuer.public_key())
        return (
            x509.CertificateBuilder()
            .subject_name(x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, host[:64])]))
            .issuer_name(issuer.subject)
            .public_key(self._leaf_key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - _DAY)
            .not_valid_after(now + 7 * _DAY)
            .add_extension(x509.SubjectAlternativeName([name]), False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(key_id), False
            )
            .sign(self._signer, hashes.SHA256())
        )
