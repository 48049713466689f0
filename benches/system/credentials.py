"""What a client needs beyond a plain token: a certificate to trust, an OAuth grant, a JWT, a console session."""

import base64
import hashlib
import html
import json
import re
import time
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

from machine import BenchError, Reply, fetch, output_of
from payloads import Json, encode
from servers import CALLER_TOKEN, OPERATOR_TOKEN

REDIRECT = "http://127.0.0.1/callback"  # never visited


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Keys:
    """A certificate for loopback, on P-256 so that handshakes weigh little, and an RSA key that signs JWTs."""

    def __init__(self, folder: Path) -> None:
        self.certificate, self.tls_key, self.jwt_key = (folder / f"{name}.pem" for name in ("cert", "tls", "jwt"))
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=benchmark"
        names = ("-addext", "subjectAltName=IP:127.0.0.1")
        output_of("openssl", *request.split(), *names, "-keyout", self.tls_key, "-out", self.certificate)
        output_of("openssl", "genrsa", "-out", self.jwt_key, "2048")

    def tls_table(self) -> str:
        return f'[tls]\ncert_file = "{self.certificate}"\nkey_file = "{self.tls_key}"\n'

    def key_set(self) -> Json:
        modulus = output_of("openssl", "rsa", "-in", self.jwt_key, "-noout", "-modulus").decode().split("=")[1]
        return {
            "keys": [{"kty": "RSA", "alg": "RS256", "kid": "1", "e": "AQAB", "n": base64url(bytes.fromhex(modulus))}]
        }

    def jwt(self, issuer: str, audience: str, subject: str) -> str:
        claims = {"iss": issuer, "aud": audience, "sub": subject, "exp": int(time.time()) + 3600}
        signed = ".".join(base64url(encode(part).encode()) for part in ({"alg": "RS256", "kid": "1"}, claims))
        signature = output_of("openssl", "dgst", "-sha256", "-sign", self.jwt_key, stdin=signed.encode())
        return f"{signed}.{base64url(signature)}"


def cookie_of(reply: Reply) -> str:
    return "; ".join(cookie.split(";")[0] for cookie in reply.headers.get_all("Set-Cookie", []))


def submit(origin: str, path: str, form: dict[str, str], cookie: str = "") -> Reply:
    headers = {"Content-Type": "application/x-www-form-urlencoded", "Origin": origin, "Cookie": cookie}
    reply = fetch(origin + path, urlencode(form), headers)
    if reply.status >= 400:
        raise BenchError(f"{path} got {reply.status}: {reply.body.decode()}")
    return reply


def access_token(origin: str, endpoint: str) -> str:
    """Registers a client and goes through the code flow, consenting with the caller's token."""
    metadata = {"client_name": "benchmark", "redirect_uris": [REDIRECT], "token_endpoint_auth_method": "none"}
    client = json.loads(fetch(f"{origin}/oauth/register", encode(metadata), {"Content-Type": "application/json"}).body)
    common = {"client_id": client["client_id"], "redirect_uri": REDIRECT, "resource": endpoint}
    verifier = "v" * 64
    challenge = {
        "code_challenge": base64url(hashlib.sha256(verifier.encode()).digest()),
        "code_challenge_method": "S256",
    }
    page = fetch(f"{origin}/oauth/authorize?{urlencode(common | challenge | {'response_type': 'code'})}")
    request = html.unescape(re.findall(r'name="request" value="([^"]+)"', page.body.decode())[0])
    consent = {"request": request, "token": CALLER_TOKEN, "decision": "approve"}
    location = submit(origin, "/oauth/authorize", consent, cookie_of(page)).headers["Location"]
    code = parse_qs(urlsplit(location).query)["code"][0]
    trade = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
    return str(json.loads(submit(origin, "/oauth/token", common | trade).body)["access_token"])


def console_cookie(origin: str) -> str:
    return cookie_of(submit(origin, "/console/sign-in", {"token": OPERATOR_TOKEN, "next": "/console"}))
