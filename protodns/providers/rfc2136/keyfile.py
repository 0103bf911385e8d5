"""TSIG keys, from tsig-keygen's files or the environment. No message quotes any part of one."""

import base64
import os
import re

import dns.exception
import dns.tsig

from protodns.config.files import read_text
from protodns.model.errors import InvalidInput
from protodns.providers.errors import Denied
from protodns.providers.rfc2136 import Rfc2136Settings

MAX_BYTES = 64 * 1024

_ALGORITHMS = {
    "md5": dns.tsig.HMAC_MD5,
    "sha1": dns.tsig.HMAC_SHA1,
    "sha224": dns.tsig.HMAC_SHA224,
    "sha256": dns.tsig.HMAC_SHA256,
    "sha384": dns.tsig.HMAC_SHA384,
    "sha512": dns.tsig.HMAC_SHA512,
}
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
    try:
        source = "the key of tsigKeyName, tsigAlgorithm and tsigSecretEnv"
        return _build(settings.tsig_key_name, settings.tsig_algorithm, secret, source)
    except InvalidInput as error:
        raise Denied(str(error)) from None


def read_key(path: str) -> dns.tsig.Key:
    try:
        return _parse(read_text(path, MAX_BYTES), path)
    except InvalidInput as error:
        raise Denied(f"tsigKeyFile: {error}") from None


def _parse(text: str, path: str) -> dns.tsig.Key:
    def fault(cause: str, fix: str = "make it with: tsig-keygen protodns") -> InvalidInput:
        return InvalidInput(f"{path} {cause}; {fix}")

    words = [token.strip('"') for token in _TOKEN.findall(text) if token and token != ";"]
    if sum(word.lower() == "key" for word in words[::8]) > 1:
        raise fault("holds several keys", "keep only the one for protodns")
    if len(words) != 8 or (words[0].lower(), words[2], words[7]) != ("key", "{", "}"):
        raise fault('is not of the form key "NAME" { algorithm ...; secret "..."; }')
    fields = {words[3].lower(): words[4], words[5].lower(): words[6]}
    if fields.keys() != {"algorithm", "secret"}:
        raise fault("must give an algorithm and a secret")
    return _build(words[1], fields["algorithm"], fields["secret"], path)


def _build(name: str, algorithm: str, encoded: str, source: str) -> dns.tsig.Key:
    known = _ALGORITHM.fullmatch(algorithm.lower())
    if not known or known[1] not in _ALGORITHMS:
        choices = ", ".join(f"hmac-{name}" for name in _ALGORITHMS)
        raise InvalidInput(f"{source} names an unknown algorithm; use one of {choices}")
    try:
        secret = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        secret = b""
    if not secret:
        raise InvalidInput(
            f"{source} has a secret that is empty or not base64; copy the key again, whole"
        )
    try:
        return dns.tsig.Key(name, secret, _ALGORITHMS[known[1]])
    except (dns.exception.DNSException, ValueError):
        raise InvalidInput(f"{source} has a key name that is not a DNS name; correct it") from None
