"""TSIG keys, from tsig-keygen's files or the environment. No message quotes any part of one."""

import base64
import os
import re

import dns.exception
import dns.tsig

from protodns.providers.base import credentials_text
from protodns.providers.errors import Denied
from protodns.providers.rfc2136 import Rfc2136Settings

_MAX_BYTES = 64 * 1024
_HASHES = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512")
# A suffix such as -128 allows truncated signatures. It is ignored, as full ones always pass.
_ALGORITHM = re.compile(r"hmac-([a-z0-9]+)(?:-[0-9]+|\.sig-alg\.reg\.int\.?)?")
_TOKEN = re.compile(r'(?:#|//)[^\n]*|/\*.*?(?:\*/|\Z)|("[^"]*"|[{};"]|[^\s{};"]+)', re.DOTALL)


def current_key(settings: Rfc2136Settings) -> dns.tsig.Key | None:
    if settings.tsig_key_file:
        return read_key(settings.tsig_key_file)
    if not settings.tsig_key_name:
        return None
    secret = os.environ.get(settings.tsig_secret_env)
    if secret is None:
        raise Denied("the variable that tsigSecretEnv names is not set; put the secret there")
    source = "the key of tsigKeyName, tsigAlgorithm and tsigSecretEnv"
    return _build(settings.tsig_key_name, settings.tsig_algorithm, secret, source)


def read_key(path: str) -> dns.tsig.Key:
    def fault(cause: str, fix: str = "make it with: tsig-keygen protodns") -> Denied:
        return Denied(f"tsigKeyFile: {path} {cause}; {fix}")

    try:
        text = credentials_text(path, _MAX_BYTES)
    except Denied as error:
        raise Denied(f"tsigKeyFile: {error}") from None
    words = [token.strip('"') for token in _TOKEN.findall(text) if token and token != ";"]
    if sum(word.lower() == "key" for word in words[::8]) > 1:
        raise fault("holds several keys", "keep only the one for protodns")
    if len(words) != 8 or (words[0].lower(), words[2], words[7]) != ("key", "{", "}"):
        raise fault('is not of the form key "NAME" { algorithm ...; secret "..."; }')
    fields = {words[3].lower(): words[4], words[5].lower(): words[6]}
    if fields.keys() != {"algorithm", "secret"}:
        raise fault("must give an algorithm and a secret")
    return _build(words[1], fields["algorithm"], fields["secret"], f"tsigKeyFile: {path}")


def _build(name: str, algorithm: str, encoded: str, source: str) -> dns.tsig.Key:
    known = _ALGORITHM.fullmatch(algorithm.lower())
    if not known or known[1] not in _HASHES:
        choices = ", ".join(f"hmac-{name}" for name in _HASHES)
        raise Denied(f"{source} names an unknown algorithm; use one of {choices}")
    try:
        secret = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        secret = b""
    if not secret:
        raise Denied(
            f"{source} has a secret that is empty or not base64; copy the key again, whole"
        )
    full_name = dns.tsig.HMAC_MD5 if known[1] == "md5" else f"hmac-{known[1]}"
    try:
        return dns.tsig.Key(name, secret, full_name)
    except (dns.exception.DNSException, ValueError):
        raise Denied(f"{source} has a key name that is not a DNS name; correct it") from None
