"""Connections to the API server, and the credentials that they carry."""

import os
import re
import ssl
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from msgspec import Struct
from msgspec.structs import replace
from urllib3 import HTTPHeaderDict, PoolManager, ProxyManager
from urllib3.contrib.socks import SOCKSProxyManager
from urllib3.util import Url, make_headers, parse_url

from protodns.config.files import read_text
from protodns.controller.kube.kubeconfig import Cluster, Selection, User, select, warn_once
from protodns.controller.kube.plugins import oidc_token, run_plugin
from protodns.model.errors import InvalidInput, about
from protodns.model.text import quoted
from protodns.service.http import bind_pools, trusting, unverified_context

REREAD_AFTER = 60.0

_MAX_TOKEN_BYTES = 1 << 20
_SUCCESSORS = {"gcp": "gke-gcloud-auth-plugin", "azure": "kubelogin"}
_POOL_SIZE = 32
_LOOPBACK = "localhost,127.0.0.0/8,::1"
# Go's `socks5` lets the proxy resolve the server's name, which urllib3 calls `socks5h`.
_PROXY_SCHEMES = {"http": "http", "https": "https", "socks5": "socks5h", "socks5h": "socks5h"}


class Access(Struct, frozen=True):
    """Connections and credentials, to be reloaded after `lifetime` seconds."""

    server: str
    # Its timeouts cover a whole call.
    pool: PoolManager
    # Its timeouts cover each read, so a watch does not fail because its reader was busy.
    watch_pool: PoolManager
    headers: HTTPHeaderDict
    compresses: bool
    origin: str
    context: str
    lifetime: float


def load_access(kubeconfig: Path | None, context: str | None = None, server: str = "") -> Access:
    chosen = select(kubeconfig, context)
    if server:
        chosen = replace(chosen, cluster=replace(chosen.cluster, server=server))
    with about(chosen.origin):
        return _connect(chosen)


def _connect(chosen: Selection) -> Access:
    cluster, origin = chosen.cluster, chosen.origin
    if not (url := _url(cluster.server, ("https", "http"))):
        raise InvalidInput("the cluster's 'server' is not a URL such as https://10.0.0.11:443")
    authorization, key_pair, lifetime = "", "", REREAD_AFTER
    if url.scheme == "https":
        authorization, key_pair, lifetime = _credentials(chosen)
    elif chosen.user != User():
        warn_once(f"{origin}: like kubectl, protodns sends no credentials to an http:// server")
    headers = _impersonation(chosen.user)
    has_repeats = any(len(headers.getlist(name)) > 1 for name in headers)
    headers["Accept"] = "application/json"
    if authorization := _basic(unquote(url.auth or "")) or authorization:
        headers["Authorization"] = authorization
    tls, proxy = _tls_context(cluster, key_pair), cluster.proxy_url or _default_proxy(url)
    pool, watch_pool = bind_pools(_pool(cluster, tls, proxy)), _pool(cluster, tls, proxy)
    if has_repeats and url.scheme == "http" and isinstance(pool, ProxyManager):
        # There urllib3 joins a header's values, and the server would take them for one.
        raise InvalidInput("several groups or extras cannot go to http:// by proxy; use https://")
    # A password in the URL must not reach a message.
    server = f"{url.scheme}://{url.netloc}{(url.path or '').rstrip('/')}"
    compresses = not cluster.disable_compression
    return Access(server, pool, watch_pool, headers, compresses, origin, chosen.context, lifetime)


def _url(text: str, schemes: Collection[str]) -> Url | None:
    with suppress(ValueError):
        url = parse_url(text)
        if url.scheme in schemes and url.host and url.port != 0:
            return url
    return None


def _credentials(chosen: Selection) -> tuple[str, str, float]:
    """The Authorization header, a certificate with its key, and their lifetime.

    In client-go's order: what the user's own fields give comes before any plugin.
    """
    user, provider, key_pair = chosen.user, chosen.user.auth_provider, chosen.user.key_pair()
    if provider and provider.name != "oidc":
        raise InvalidInput(
            f"kubectl and protodns have no auth-provider {quoted(provider.name)}; "
            f"use {_SUCCESSORS.get(provider.name, 'a plugin')} under 'exec'"
        )
    token, lifetime = _static_token(user), REREAD_AFTER
    if user.username:
        return _basic(f"{user.username}:{user.password}"), key_pair, lifetime
    if provider and not token:
        token = oidc_token(chosen.user_file.resolve(), provider.config)
    elif user.exec and not (token or key_pair):
        token, key_pair, lifetime = run_plugin(user.exec, chosen.cluster, chosen.user_file.parent)
    if not re.fullmatch("[ -~]*", token := token.strip()):
        raise InvalidInput("the token is not one line of ASCII; copy it again")
    return token and f"Bearer {token}", key_pair, lifetime


def _static_token(user: User) -> str:
    """The file's token, since it may have rotated. `token` stands in while it cannot be read."""
    try:
        if not user.token_file:
            return user.token
        if token := read_text(user.token_file, _MAX_TOKEN_BYTES).strip():
            return token
        raise InvalidInput(f"{user.token_file} is empty; put the token in it")
    except InvalidInput:
        if user.token:
            return user.token
        raise


def _basic(login: str) -> str:
    """For `USER:PASSWORD`, where a URL may leave the password out."""
    pair = login if ":" in login else f"{login}:"
    return login and make_headers(basic_auth=pair, basic_auth_encoding="utf-8")["authorization"]


def _impersonation(user: User) -> HTTPHeaderDict:
    fields = {"User": (user.as_user,), "Uid": (user.as_uid,), "Group": user.as_groups}
    for key, extras in user.as_user_extra.items():
        fields["Extra-" + quote(key, safe="!#$&'*+^`|")] = extras
    headers = HTTPHeaderDict()
    for name, values in fields.items():
        for value in filter(None, values):
            if not value.isprintable():
                raise InvalidInput("'as' and its fellows must each be one line; correct them")
            headers.add(f"Impersonate-{name}", value.encode().decode("latin-1"))  # Sent as UTF-8.
    return headers


def _tls_context(cluster: Cluster, key_pair: str) -> ssl.SSLContext:
    is_insecure = cluster.insecure_skip_tls_verify
    context = unverified_context() if is_insecure else trusting(cluster.authority(), "the CA")
    context.hostname_checks_common_name = False
    if key_pair:
        try:
            with _as_file(key_pair) as path:
                # With no password given, OpenSSL would ask the terminal for one.
                context.load_cert_chain(path, password="")
        except OSError:
            raise InvalidInput(
                "the client certificate and key are no pair; give both as PEM, unencrypted"
            ) from None
    return context


@contextmanager
def _as_file(text: str) -> Iterator[str]:
    """OpenSSL reads keys only from files. One in memory needs no writable disk, and leaves none."""
    if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
        with open(os.memfd_create("key"), "wb", buffering=0) as memory:
            memory.write(text.encode(errors="ignore"))
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(text.encode(errors="ignore"))
            yield file.name


def _pool(cluster: Cluster, tls: ssl.SSLContext, proxy: str) -> PoolManager:
    options: dict[str, Any] = {
        "ssl_context": tls,
        "cert_reqs": tls.verify_mode,
        "server_hostname": cluster.tls_server_name or None,
        "maxsize": _POOL_SIZE,
    }
    if not proxy:
        return PoolManager(**options)
    if not (url := _url(proxy, _PROXY_SCHEMES)):
        raise InvalidInput(
            "the proxy cannot be used; write proxy-url, or HTTPS_PROXY, like "
            "http://proxy.example.com:3128 or socks5://proxy.example.com:1080"
        )
    address = f"{_PROXY_SCHEMES[str(url.scheme)]}://{url.authority}"
    if address.startswith("socks"):
        return SOCKSProxyManager(address, **options)
    headers = {"Proxy-Authorization": _basic(unquote(url.auth))} if url.auth else None
    return ProxyManager(address, proxy_headers=headers, proxy_ssl_context=tls, **options)


def _default_proxy(server: Url) -> str:
    if not (proxy := _variable(f"{server.scheme}_proxy")):
        return ""
    from kubernetes.client.rest import should_bypass_proxies  # It takes 29 MB.

    if should_bypass_proxies(server.url, f"{_variable('no_proxy').replace('*.', '.')},{_LOOPBACK}"):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")
