"""Pebble, an ACME server for tests, with a DNS server that points every name at loopback."""

import json
import os
import ssl

from rig.http import fetch
from rig.ports import LOOPBACK, free_port
from rig.process import Server
from rig.tls import self_signed
from rig.wait import wait_until
from rig.workspace import Workspace

# Pebble inherits nothing that could switch validation off, and its random delays and refusals are off.
ENV = {"PATH": os.environ["PATH"], "PEBBLE_VA_NOSLEEP": "1", "PEBBLE_WFE_NONCEREJECT": "0", "PEBBLE_AUTHZREUSE": "0"}


def start_dns(workspace: Workspace) -> str:
    """Returns the DNS server's address."""
    address, management_port = f"{LOOPBACK}:{free_port()}", free_port()
    only_dns = ["-http01=", "-https01=", "-tlsalpn01=", "-defaultIPv6="]
    command = ["pebble-challtestsrv", f"-dns01={address}", f"-management={LOOPBACK}:{management_port}", *only_dns]
    Server(workspace, "dns", command, management_port).start()
    return address


class Pebble(Server):
    def __init__(self, workspace: Workspace, validation_port: int, lifetime_seconds: int) -> None:
        command = ["pebble", "-config=pebble.json", f"-dnsserver={start_dns(workspace)}"]
        super().__init__(workspace, "pebble", command, free_port(), ENV)
        self.directory_url = f"https://{LOOPBACK}:{self.port}/dir"
        self.management_address = f"{LOOPBACK}:{free_port()}"
        self.api_certificate = self_signed(self.folder)
        settings = {
            "listenAddress": f"{LOOPBACK}:{self.port}",
            "managementListenAddress": self.management_address,
            "certificate": str(self.api_certificate.cert_file),
            "privateKey": str(self.api_certificate.key_file),
            "tlsPort": validation_port,
            "certificateValidityPeriod": lifetime_seconds,
        }
        (self.folder / "pebble.json").write_text(json.dumps({"pebble": settings}))

    def client_context(self) -> ssl.SSLContext:
        """Trusts only the root of the certificates that Pebble issues."""
        url = f"https://{self.management_address}/roots/0"
        root = wait_until(lambda: fetch(url, ca_file=self.api_certificate.cert_file), "Pebble's root")
        return ssl.create_default_context(cadata=root.raise_for_status().text)

    def orders(self) -> int:
        return self.log().count("Added order")
