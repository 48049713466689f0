"""Pebble, with a DNS server that points every name at loopback."""

import json
import shutil
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from loopback import connect, eventually, free_ports, running


@dataclass
class Authority:
    directory: str
    ca_file: Path  # Vouches for Pebble's own API.
    trust: ssl.SSLContext  # Trusts only the root of what Pebble issues.
    log: Path

    def orders(self) -> int:
        return self.log.read_text().count("Added order")


@contextmanager
def pebble(folder: Path, validation_port: int, lifetime_seconds: int) -> Iterator[Authority]:
    api, management, dns, dns_management = free_ports(4)
    certificate, key, config = folder / "pebble.pem", folder / "pebble.key", folder / "pebble.json"
    self_sign = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=pebble
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"""
    subprocess.run([*self_sign.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    settings = {
        "listenAddress": f"127.0.0.1:{api}",
        "managementListenAddress": f"127.0.0.1:{management}",
        "certificate": str(certificate),
        "privateKey": str(key),
        "tlsPort": validation_port,
        "certificateValidityPeriod": lifetime_seconds,
    }
    config.write_text(json.dumps({"pebble": settings}))

    def root() -> str:
        with closing(connect(management, "127.0.0.1", ssl.create_default_context(cafile=certificate))) as connection:
            connection.request("GET", "/roots/0")
            return connection.getresponse().read().decode()

    only_dns = ["-http01=", "-https01=", "-tlsalpn01=", "-defaultIPv6="]
    resolver = ["pebble-challtestsrv", f"-dns01=127.0.0.1:{dns}", f"-management=127.0.0.1:{dns_management}", *only_dns]
    server = [shutil.which("pebble") or "pebble", f"-config={config}", f"-dnsserver=127.0.0.1:{dns}"]
    # Nothing is inherited that could switch validation off, and Pebble's random delays and refusals are off.
    env = {"PEBBLE_VA_NOSLEEP": "1", "PEBBLE_WFE_NONCEREJECT": "0", "PEBBLE_AUTHZREUSE": "0"}
    log = folder / "pebble.log"
    with running(resolver, folder / "dns.log"), running(server, log, env):
        trust = ssl.create_default_context(cadata=eventually(root, "Pebble's root"))
        yield Authority(f"https://127.0.0.1:{api}/dir", certificate, trust, log)
