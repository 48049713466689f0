import ssl
import time
import unittest
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from authority import Authority, pebble
from loopback import eventually, free_ports
from proxy import HOST, Proxy, list_sites


def expiry(certificate: dict[str, Any]) -> int:
    return ssl.cert_time_to_seconds(certificate["notAfter"])


class Certificates(unittest.TestCase):
    def prepare(self, lifetime_seconds: int = 86400, is_reachable: bool = True) -> tuple[Authority, Proxy]:
        folder = Path(self.enterContext(TemporaryDirectory(prefix="sitewarden-acme-")))
        port, closed_port = free_ports(2)
        authority = self.enterContext(pebble(folder, port if is_reachable else closed_port, lifetime_seconds))
        return authority, Proxy(folder, port, authority)

    def issued(self, proxy: Proxy) -> dict[str, Any]:
        try:
            return eventually(proxy.certificate, "a certificate")
        except AssertionError as error:
            error.add_note(proxy.log.read_text())
            raise

    def test_a_certificate_is_issued_and_serves_calls(self):
        _, proxy = self.prepare()
        with proxy.serving():
            certificate = self.issued(proxy)
            self.assertEqual(certificate["subjectAltName"], (("DNS", HOST),))
            self.assertEqual(proxy.expiry_metric(), expiry(certificate))
            with closing(proxy.connect()) as connection:
                self.assertEqual(list_sites(connection), [])

    def test_a_certificate_survives_a_restart_without_a_new_order(self):
        authority, proxy = self.prepare()
        with proxy.serving():
            first = self.issued(proxy)
            eventually(lambda: "has been issued" in proxy.log.read_text(), "the certificate to be stored")
        with proxy.serving():
            self.assertEqual(self.issued(proxy), first)
            self.assertEqual(proxy.expiry_metric(), expiry(first))
            time.sleep(5)  # Outlasts the pause between orders, which would hide a needless one.
        self.assertEqual(authority.orders(), 1)

    def test_a_certificate_is_renewed_without_dropping_a_connection(self):
        authority, proxy = self.prepare(lifetime_seconds=24)
        with proxy.serving():
            first = self.issued(proxy)
            with closing(proxy.connect()) as connection:
                kept = connection.sock

                def renewed():
                    self.assertEqual(list_sites(connection), [])
                    return certificate if (certificate := proxy.certificate()) != first else None

                second = eventually(renewed, "a second certificate")
                self.assertEqual(list_sites(connection), [])
                self.assertIs(connection.sock, kept)
            self.assertGreater(expiry(second), expiry(first))
            self.assertEqual(proxy.expiry_metric(), expiry(second))
        self.assertEqual(authority.orders(), 2)

    def test_a_failed_validation_gives_no_certificate_and_is_logged(self):
        _, proxy = self.prepare(is_reachable=False)
        with proxy.serving():
            eventually(lambda: "no certificate could be had" in proxy.log.read_text(), "the failure in the log")
            self.assertRaises(ssl.SSLError, proxy.certificate)
            self.assertIsNone(proxy.expiry_metric())
