"""What a namespace's sidecars mount, all derived from the fleet's one key. Pure.

So replicas agree without talking, and a deleted Secret comes back the same.
"""

import base64
import hmac
from datetime import UTC, datetime
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from sqlalchemy import URL

from sidecar.injector import names
from sidecar.injector.agent import BYPASS_VARIABLES, PROXY_VARIABLES
from sidecar.injector.names import Json
from sidecar.injector.pods import section
from sidecar.store.tenants import role_of

# A CA that expired would break every running agent, so it is replaced by rotation alone.
_VALID = datetime(2025, 1, 1, tzinfo=UTC), datetime(2099, 1, 1, tzinfo=UTC)
_PEM = serialization.Encoding.PEM


class Provider(NamedTuple):
    key: str
    database: str  # its name on the server, which the roles' names are made from
    sidecar_url: URL  # where sidecars reach it
    roots: str  # PEM
    judge_keys: dict[str, str]

    def password(self, namespace: Json) -> str:
        return self._derive("password", _generation(namespace))

    def objects(self, namespace: Json) -> list[Json]:
        name, generation = namespace["name"], _generation(namespace)
        role = role_of(self.database, name)
        url = self.sidecar_url.set(username=role, password=self.password(namespace))
        credentials = self.judge_keys | {
            "GRAYGATE_DB": url.render_as_string(hide_password=False),
            # Rotation leaves this one, or sessions would change sides in a percentage split.
            "GRAYGATE_KEY": self._derive("key", name),
            "GRAYGATE_ADMIN_TOKEN": self._derive("admin", generation),
            names.CHECK_TOKEN: self._derive("check", generation),
            **{names.BORROWED + each: "" for each in (*PROXY_VARIABLES, *BYPASS_VARIABLES)},
        }
        certificate, key = _authority(name, self._derive("ca", generation))
        return [
            secret(names.CREDENTIALS, credentials),
            secret(names.AUTHORITY, {"tls.crt": certificate, "tls.key": key}),
            _object("ConfigMap", names.TRUST, {names.BUNDLE: certificate + self.roots}),
        ]

    def _derive(self, purpose: str, subject: str) -> str:
        return hmac.new(self.key.encode(), f"{purpose} {subject}".encode(), "sha256").hexdigest()


def _generation(namespace: Json) -> str:
    return f"{namespace['name']} {section(namespace, 'annotations').get(names.ROTATION, '')}"


def secret(name: str, values: dict[str, str]) -> Json:
    data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
    return _object("Secret", name, data)


def _object(kind: str, name: str, data: dict[str, str]) -> Json:
    metadata = {"name": name, "labels": {"app.kubernetes.io/managed-by": "graygate"}}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, "data": data}


def _authority(namespace: str, seed: str) -> tuple[str, str]:
    key = ec.derive_private_key(int(seed, 16) % 2**255 + 1, ec.SECP256R1())
    key_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    name = x509.Name(
        [
            x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, "Graygate"),
            x509.NameAttribute(x509.NameOID.COMMON_NAME, namespace),
        ]
    )
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), int.from_bytes(key_id.digest[:16]))
        .not_valid_before(_VALID[0])
        .not_valid_after(_VALID[1])
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
        .add_extension(key_id, critical=False)
        .sign(key, hashes.SHA256(), ecdsa_deterministic=True)
    )
    plain = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(_PEM).decode(), key.private_bytes(_PEM, *plain).decode()
