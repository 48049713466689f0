"""What a client needs beyond a plain token: an OAuth grant, a JWT, a console session."""

import base64
import hashlib
import time
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

from rig.mcp import Json, encode
from rig.oauth import consent, post_form, register_client
from rig.process import run
from servers import CALLER_TOKEN, OPERATOR_TOKEN

REDIRECT = "http://127.0.0.1/callback"  # never visited


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class JwtSigner:
    def __init__(self, folder: Path) -> None:
        self.key_file = folder / "jwt.pem"
        run("openssl", "genrsa", "-out", self.key_file, "2048")

    def key_set(self) -> Json:
        modulus = run("openssl", "rsa", "-in", self.key_file, "-noout", "-modulus").stdout.decode().split("=")[1]
        return {
            "keys": [{"kty": "RSA", "alg": "RS256", "kid": "1", "e": "AQAB", "n": base64url(bytes.fromhex(modulus))}]
        }

    def jwt(self, issuer: str, audience: str, subject: str) -> str:
        claims = {"iss": issuer, "aud": audience, "sub": subject, "exp": int(time.time()) + 3600}
        signed = ".".join(base64url(encode(part)) for part in ({"alg": "RS256", "kid": "1"}, claims))
        signature = run("openssl", "dgst", "-sha256", "-sign", self.key_file, stdin=signed.encode()).stdout
        return f"{signed}.{base64url(signature)}"


def access_token(origin: str, endpoint: str) -> str:
    """Registers a client and goes through the code flow, consenting with the caller's token."""
    common = {"client_id": register_client(origin, REDIRECT), "redirect_uri": REDIRECT, "resource": endpoint}
    verifier = "v" * 64
    challenge = {
        "code_challenge": base64url(hashlib.sha256(verifier.encode()).digest()),
        "code_challenge_method": "S256",
    }
    query = urlencode(common | challenge | {"response_type": "code"})
    callback = consent(f"{origin}/oauth/authorize?{query}", CALLER_TOKEN)
    code = parse_qs(urlsplit(callback).query)["code"][0]
    grant = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
    return str(post_form(f"{origin}/oauth/token", common | grant).json()["access_token"])


def console_cookie(origin: str) -> str:
    return post_form(f"{origin}/console/sign-in", {"token": OPERATOR_TOKEN, "next": "/console"}).cookies
