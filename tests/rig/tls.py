"""Certificates for servers on loopback."""

from pathlib import Path
from typing import NamedTuple

from rig.ports import LOOPBACK
from rig.process import run


class Certificate(NamedTuple):
    """The fields are named as in the proxy's `tls` table, which `_asdict()` therefore gives."""

    cert_file: Path
    key_file: Path


def self_signed(folder: Path, days: int = 30) -> Certificate:
    """On P-256, so that handshakes weigh little. It is marked as no CA, or rustls would refuse it from a server."""
    certificate = Certificate(folder / "cert.pem", folder / "key.pem")
    options = f"""-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days {days} -subj /CN=loopback
        -addext subjectAltName=IP:{LOOPBACK} -addext basicConstraints=critical,CA:FALSE"""
    run("openssl", "req", *options.split(), "-out", certificate.cert_file, "-keyout", certificate.key_file)
    return certificate
