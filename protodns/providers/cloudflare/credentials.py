"""Finding the API token."""

import os
import re

from protodns.config.files import read_text
from protodns.model.errors import InvalidInput
from protodns.providers.cloudflare import CloudflareSettings
from protodns.providers.errors import Denied

_VARIABLE = "CF_API_TOKEN"
_MAX_FILE = 1 << 16
_BEARER_TOKEN = re.compile(r"[A-Za-z0-9._~+/-]+=*")


def current_token(settings: CloudflareSettings) -> str:
    """The token as it is now, so that a file can be replaced with no restart."""
    path, text = settings.token_file, os.environ.get(_VARIABLE, "").strip()
    if not path and text.startswith("file:"):  # external-dns's way to name a file
        path = text.removeprefix("file:")
    if path:
        try:
            text = read_text(path, _MAX_FILE).strip()
        except InvalidInput as error:
            raise Denied(str(error)) from None
    elif not text:
        raise Denied(
            f"no Cloudflare API token was found; set tokenFile or {_VARIABLE} "
            "(a Global API Key is not accepted)"
        )
    if not _BEARER_TOKEN.fullmatch(text):
        raise Denied(
            f"{path or _VARIABLE} does not hold an API token; "
            "put the token there alone, with no quotes, name or 'Bearer'"
        )
    return text
