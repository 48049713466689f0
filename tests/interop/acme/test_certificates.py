import ssl
import time
import unittest
from contextlib import closing

from client import CALLER, HOST, Client, list_sites
from front import Front
from pebble import Pebble
from rig.errors import RigError
from rig.http import fetch
from rig.mcp import Json
from rig.ports import free_port, is_listening
from rig.proxy import Proxy, account
from rig.wait import wait_until
from rig.workspace import Workspace

# Reserved for documentation. The proxy refuses to certify a loopback address.
ADDRESS = "192.0.2.1"


def expiry(certificate: Json) -> int:
    return ssl.cert_time_to_seconds(certificate["notAfter"])


class UncertifiedProxy(Proxy):
    """Counts as started before it has a certificate, and so before it is ready."""

    def is_ready(self) -> bool:
        return is_listening(self.admin_port)

    def readiness(self) -> int:
        return fetch(f"http://{self.admin_address}/readyz").status


class Certificates(unittest.TestCase):
    def start(self, lifetime_seconds: int = 86400, is_reachable: bool = True, host: str = HOST, **front) -> None:
        """Any further arguments are those of a `Front`, through which the proxy then orders."""
        workspace, port = self.enterContext(Workspace("acme")), free_port()
        self.pebble = Pebble(workspace, port if is_reachable else free_port(), lifetime_seconds).start()
        self.client = Client(port, self.pebble.client_context())
        self.authority = self.enterContext(Front(self.pebble, **front)) if front else self.pebble
        acme = {
            "email": "ops@agency.example",
            "directory": self.authority.directory_url,
            "ca_file": self.pebble.api_certificate.cert_file,
        }
        config = {"public_url": f"https://{host}:{port}", "tls": {"acme": acme}, "callers": {CALLER: account(CALLER)}}
        self.proxy = UncertifiedProxy(workspace, config, port=port).start()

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
        self.assertEqual(self.proxy.readiness(), 200)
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
        self.assertEqual((self.proxy.readiness(), self.expiry_samples()), (503, [0]))

    def test_an_account_that_the_authority_has_lost_is_replaced(self):
        self.start(lifetime_seconds=12)
        self.wait_for_certificate()
        # It keeps accounts in memory, and starts with a new root.
        self.pebble.kill()
        self.client.context = self.pebble.start().client_context()
        self.wait_for_certificate()
        self.assertEqual(self.pebble.log().count("There are now 1 accounts"), 2)
        self.assertNotIn("no certificate could be had", self.proxy.log())

    def test_a_busy_authority_is_left_alone_for_as_long_as_it_asks(self):
        seconds, started = 14, {}  # The proxy's own first pause is 10 s.
        for status in (429, 503):
            self.start(refusal=(status, seconds))
            self.assertEqual((self.proxy.readiness(), self.expiry_samples()), (503, [0]))
            started[status] = self.authority, self.proxy, self.client
        for status, (front, self.proxy, self.client) in started.items():
            with self.subTest(status):
                self.wait_for_certificate()
                (refused_at, _), (accepted_at, _) = front.orders
                self.assertGreaterEqual(accepted_at - refused_at, seconds)
                self.assertEqual(self.proxy.readiness(), 200)

    def test_only_an_address_is_ordered_as_short_lived_and_only_where_that_is_offered(self):
        both = ("classic", "shortlived")
        for host, profiles, wanted in [(ADDRESS, both, "shortlived"), (ADDRESS, (), None), (HOST, both, None)]:
            with self.subTest(host=host, profiles=profiles):
                self.start(host=host, profiles=profiles)
                _, order = wait_until(lambda: self.authority.orders, "an order")[0]
                self.assertEqual(order["identifiers"], [{"type": "dns" if host == HOST else "ip", "value": host}])
                self.assertEqual(order.get("profile"), wanted)
