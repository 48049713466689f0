import ssl
import time
import unittest
from contextlib import closing

from client import CALLER, HOST, Client, list_sites
from pebble import Pebble
from rig.errors import RigError
from rig.mcp import Json
from rig.ports import free_port
from rig.proxy import Proxy, account
from rig.wait import wait_until
from rig.workspace import Workspace


def expiry(certificate: Json) -> int:
    return ssl.cert_time_to_seconds(certificate["notAfter"])


class Certificates(unittest.TestCase):
    def start(self, lifetime_seconds: int = 86400, is_reachable: bool = True) -> None:
        workspace, port = self.enterContext(Workspace("acme")), free_port()
        self.pebble = Pebble(workspace, port if is_reachable else free_port(), lifetime_seconds).start()
        self.client = Client(port, self.pebble.client_context())
        acme = {
            "email": "ops@agency.example",
            "directory": self.pebble.directory_url,
            "ca_file": self.pebble.api_certificate.cert_file,
        }
        config = {"public_url": f"https://{HOST}:{port}", "tls": {"acme": acme}, "callers": {CALLER: account(CALLER)}}
        self.proxy = Proxy(workspace, config, port=port).start()

    def wait_for_certificate(self) -> Json:
        try:
            return wait_until(self.client.certificate, "a certificate")
        except RigError as error:
            error.add_note(self.proxy.log())
            raise

    def expiry_samples(self) -> list[float]:
        return self.proxy.samples("certificate_expiry_timestamp_seconds")

    def test_a_certificate_is_issued_and_serves_calls(self):
        self.start()
        certificate = self.wait_for_certificate()
        self.assertEqual(certificate["subjectAltName"], (("DNS", HOST),))
        self.assertEqual(self.expiry_samples(), [expiry(certificate)])
        with closing(self.client.connect()) as connection:
            self.assertEqual(list_sites(connection), [])

    def test_a_certificate_survives_a_restart_without_a_new_order(self):
        self.start()
        first = self.wait_for_certificate()
        wait_until(lambda: "has been issued" in self.proxy.log(), "the certificate to be stored")
        self.proxy.stop()
        self.proxy.start()
        self.assertEqual(self.wait_for_certificate(), first)
        self.assertEqual(self.expiry_samples(), [expiry(first)])
        time.sleep(5)  # Outlasts the pause between orders, which would hide a needless one.
        self.assertEqual(self.pebble.orders(), 1)

    def test_a_certificate_is_renewed_without_dropping_a_connection(self):
        self.start(lifetime_seconds=24)
        first = self.wait_for_certificate()
        with closing(self.client.connect()) as connection:
            kept = connection.sock

            def renewed():
                self.assertEqual(list_sites(connection), [])
                return certificate if (certificate := self.client.certificate()) != first else None

            second = wait_until(renewed, "a second certificate", timeout=30)
            self.assertEqual(list_sites(connection), [])
            self.assertIs(connection.sock, kept)
        self.assertGreater(expiry(second), expiry(first))
        self.assertEqual(self.expiry_samples(), [expiry(second)])
        self.assertEqual(self.pebble.orders(), 2)

    def test_a_failed_validation_gives_no_certificate_and_is_logged(self):
        self.start(is_reachable=False)
        wait_until(lambda: "no certificate could be had" in self.proxy.log(), "the failure in the log")
        self.assertRaises(ssl.SSLError, self.client.certificate)
        self.assertEqual(self.expiry_samples(), [])
