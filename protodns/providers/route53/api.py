"""boto3's client for Route 53, its credentials, and what its errors mean."""

import functools
import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit
from xml.etree.ElementTree import ParseError, fromstring

import boto3
import botocore.session
from botocore import exceptions
from botocore.awsrequest import AWSHTTPConnectionPool, AWSHTTPSConnectionPool
from botocore.config import Config
from botocore.credentials import AssumeRoleCredentialFetcher, DeferredRefreshableCredentials
from botocore.parsers import ResponseParserError

from protodns.model.records import Change
from protodns.model.routing import HEALTH_CHECK
from protodns.model.text import printable
from protodns.providers.errors import (
    Conflict,
    Denied,
    ProviderError,
    Rejected,
    Throttled,
    Unavailable,
    ZoneFull,
    excerpt,
)
from protodns.providers.route53 import Route53Settings, wire
from protodns.providers.route53.aliases import plain_host
from protodns.service.http import timed_connection

# Route 53 is global, and each partition signs its requests for one region.
_SIGNING_REGIONS = {"aws": "us-east-1", "aws-cn": "cn-northwest-1", "aws-us-gov": "us-gov-west-1"}
_CONNECTIONS = 32
_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
# botocore's debug lines hold session tokens, and its warnings tracebacks of errors that we report.
logging.getLogger("botocore").setLevel(logging.ERROR)
# botocore raises the last three for a bad URL, an unreadable token file or a failed refresh.
SDK_ERRORS = (
    exceptions.BotoCoreError,
    exceptions.ClientError,
    ResponseParserError,
    ValueError,
    OSError,
    RuntimeError,
)
_THROTTLES = {
    "Throttling",
    "ThrottlingException",
    "RequestLimitExceeded",
    "PriorRequestNotComplete",
    "ConcurrentModification",
}
_BAD_CREDENTIALS = {
    "ExpiredToken",
    "ExpiredTokenException",
    "IncompleteSignature",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "MissingAuthenticationToken",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
}
_BAD_BATCH = {"InvalidChangeBatch", "InvalidInput", "LimitsExceeded"}
_LOST = "but (?:it already exists|it was not found|the values provided do not match)"
_CLASH = "conflicts with other records|a conflicting RRSet"
_SET = r"\[name='([^']*)', type='[^\]]*\]"
_CONFLICT = re.compile(
    rf"{_SET},? {_LOST}|(?:DNS name (\S+)|{_SET}) (?:is not permitted \w+ (?:it )?)?(?:{_CLASH})"
)
_ANY_CONFLICT = re.compile(f"{_LOST}|{_CLASH}")
_NAMED = re.compile(rf"{_SET}|with DNS name ([^\s,]+)|for a resource record set '\w+ ([^\s']+)")
_ALIASED = re.compile(r"alias that targets ([^\s,]+)")


class MissingHealthChecks(Rejected):
    def __init__(self, message: str, changes: Sequence[Change]) -> None:
        words = re.findall(r"[\w-]+", message)
        used = [(c.name, dict(r.properties).get(HEALTH_CHECK, "")) for c in changes for r in c.new]
        self.checks = {check for _, check in used if check in words}
        super().__init__(
            f"Route 53 refuses the change: {excerpt(message)}; create that health check, "
            f"or correct {HEALTH_CHECK}",
            (name for name, check in used if check in self.checks),
        )


@functools.cache
def _enforce_deadlines() -> None:
    """Make `timeout` cover a whole request; `service.http` says why.

    botocore has no setting for this, and its credential sources open connections of their own.
    """
    for pool in (AWSHTTPConnectionPool, AWSHTTPSConnectionPool):
        pool.ConnectionCls = timed_connection(pool.ConnectionCls)


def build_client(settings: Route53Settings, _files: object) -> Any:
    _enforce_deadlines()
    session = _session(settings)
    region = _region(settings, session)
    session.set_config_variable("region", region)
    if session.get_credentials() is None:
        raise exceptions.NoCredentialsError
    if settings.role_arn:
        session = _assuming_role(settings, session, _session(settings))
    client = boto3.Session(botocore_session=session).client(
        "route53",
        region_name=_SIGNING_REGIONS.get(session.get_partition_for_region(region), region),
        endpoint_url=settings.endpoint_url or None,
        config=Config(parameter_validation=False, max_pool_connections=_CONNECTIONS),
    )
    client.meta.events.register("after-call.route-53", _reread_error)
    return client


def _reread_error(http_response: Any, parsed: dict[str, Any], **_: object) -> None:
    """botocore drops the messages of one of the two forms that Route 53's errors have."""
    if "Error" in parsed:
        with suppress(ParseError):
            root = fromstring(http_response.content)
            messages = (element.text or "" for element in root.iterfind(".//{*}Message"))
            code = root.findtext(".//{*}Code") or root.tag.rpartition("}")[2]
            parsed["Error"] = {"Code": code, "Message": ", ".join(messages)}


def _session(settings: Route53Settings) -> Any:
    session = botocore.session.Session(profile=settings.profile or None)
    # As the default, this also applies to the STS calls that fetch credentials.
    session.set_default_client_config(
        Config(
            connect_timeout=settings.timeout,
            read_timeout=settings.timeout,
            retries={"total_max_attempts": 1, "mode": "standard"},
            user_agent_extra="protodns",
        )
    )
    return session


def _region(settings: Route53Settings, session: Any) -> str:
    role_partition = settings.role_arn.removeprefix("arn:").partition(":")[0]
    return str(
        settings.region
        or os.environ.get("AWS_REGION")  # EKS and the Go tools use this one
        or session.get_config_variable("region")
        or _SIGNING_REGIONS.get(role_partition, "us-east-1")
    )


def _assuming_role(settings: Route53Settings, source: Any, session: Any) -> Any:
    """boto3's public API renews a role's credentials only if a profile names the role."""
    arguments = {"RoleSessionName": "protodns"}
    if settings.external_id:
        arguments["ExternalId"] = settings.external_id
    fetcher = AssumeRoleCredentialFetcher(
        source.create_client, source.get_credentials(), settings.role_arn, arguments
    )
    credentials = DeferredRefreshableCredentials(fetcher.fetch_credentials, "assume-role")
    chain = SimpleNamespace(load_credentials=lambda: credentials)  # in place of botocore's
    session.register_component("credential_provider", chain)
    # Otherwise requests would be signed without the role, perhaps for another account.
    if session.get_credentials() is not credentials:
        raise Denied(
            f"roleArn does not work with botocore {botocore.__version__}; set role_arn in an AWS "
            "profile and use 'profile' instead, or install the botocore of requirements.lock"
        )
    return session


def credential_files(_: Route53Settings) -> list[tuple[int, ...] | None]:
    """botocore reads them once, so a new version of one needs a new client."""
    paths = (os.environ.get(variable, default) for variable, default in _FILES.items())
    return [_version(os.path.expanduser(os.path.expandvars(path))) for path in paths]


def partition_of(settings: Route53Settings) -> str:
    try:
        session = _session(settings)
        return str(session.get_partition_for_region(_region(settings, session)))
    except SDK_ERRORS as error:
        raise explain(error, settings.timeout) from None


def explain(error: Exception, timeout: float, changes: Sequence[Change] = ()) -> ProviderError:
    """`changes` are those of a write, so that the error can name the refused ones."""
    match error:
        case exceptions.ClientError(response=response):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            fault = response.get("Error", {})
            return refusal(status, fault.get("Code") or "", fault.get("Message") or "", changes)
        case exceptions.NoCredentialsError():
            return Denied(
                "there are no AWS credentials; give this host or pod an IAM role, "
                "or set profile or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
        case exceptions.ConfigParseError():
            return Denied(
                f"{printable(str(error))}; it must be an INI file in UTF-8 "
                "with no byte order mark and no repeated key"
            )
        case exceptions.SSLError():
            return Unavailable(
                f"TLS to {_host(error)} failed; check AWS_CA_BUNDLE, any proxy and the clock"
            )
        case exceptions.ReadTimeoutError() | exceptions.ConnectTimeoutError():
            return Unavailable(
                f"{_host(error)} did not answer in {timeout:g} s; "
                "check the network, or raise timeout"
            )
        case exceptions.ConnectionError() | exceptions.HTTPClientError():
            # Its text is left out, as it can quote the request's headers.
            return Unavailable(
                f"no answer from {_host(error)} ({type(error).__name__}); "
                "check the network, any proxy, and endpointUrl or AWS_ENDPOINT_URL"
            )
        case exceptions.IncompleteReadError() | ResponseParserError():
            return Unavailable("AWS's answer is cut short or garbled; check any proxy")
    cause = printable(str(error))
    if cause.startswith("Invalid endpoint"):  # It goes on to quote the URL, password and all.
        cause = "the endpoint is not a URL like https://HOST:PORT"
    return Denied(
        f"cannot use the AWS settings: {cause}; "
        "check profile, region, roleArn, endpointUrl and the AWS_ variables"
    )


def _version(path: str) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _host(error: Any) -> str:
    url = error.kwargs.get("endpoint_url") or ""
    return printable(urlsplit(url).netloc.rpartition("@")[2]) or "AWS"


def refusal(status: int, code: str, message: str, changes: Sequence[Change]) -> ProviderError:
    if code in _THROTTLES or status == 429:
        return Throttled(f"AWS asks for a pause ({code or status}); if this lasts, lower rateLimit")
    if code in _BAD_CREDENTIALS:
        # The message is left out, as it can repeat the signed request with its session token.
        return Denied(
            f"AWS does not accept the credentials ({code}); "
            "renew them, and check the region and this host's clock"
        )
    if code.startswith("AccessDenied"):
        return Denied(
            f"AWS denies access: {excerpt(message)}; allow it in IAM "
            "(protodns doctor prints the policy for Route 53), and check roleArn and externalId"
        )
    if code == "NoSuchHostedZone":
        return Denied(f"{excerpt(message)}; check the zone's id and the account")
    if changes and code == "NoSuchHealthCheck":
        return MissingHealthChecks(message, changes)
    if changes and code in _BAD_BATCH:
        return _refused_batch(code, message, changes)
    said = f"HTTP {status} {printable(code).removeprefix(str(status))}".strip()
    said += f": {excerpt(message)}" if message else ""
    if status in (401, 403):
        return Denied(f"AWS answered {said}; check the credentials and any proxy")
    return Unavailable(f"AWS answered {said}; if this lasts, check the endpoint and AWS's status")


def _refused_batch(code: str, message: str, changes: Sequence[Change]) -> ProviderError:
    if code == "LimitsExceeded" or "MAX_RRSETS_BY_ZONE" in message:
        return ZoneFull(
            f"the zone is full: {excerpt(message)}; ask AWS to raise its quota of records"
        )
    # One message can report both conflicts and invalid records. Only the invalid ones are rejected
    # and backed off; the next attempt reports the conflicts.
    rejected = _blamed(_CONFLICT.sub("", message), changes)
    if _ANY_CONFLICT.search(message) and not rejected:
        return Conflict(
            f"the zone changed since it was read: {excerpt(message)}", _names(_CONFLICT, message)
        )
    return Rejected(f"Route 53 refuses the change: {excerpt(message)}", rejected)


def _blamed(message: str, changes: Sequence[Change]) -> set[str]:
    """The batch's names that the message mentions, directly or by value or alias target."""
    names = _names(_NAMED, message)
    targets = {plain_host(host) for host in _names(_ALIASED, message)}
    return {
        record.name
        for change in changes
        for record in change.old + change.new
        if record.name in names
        or (record.alias and record.values[0] in targets)
        or any(f"encountered with '{value}'" in message for value in wire.stored_values(record))
    }


def _names(pattern: re.Pattern[str], message: str) -> set[str]:
    return {wire.read_name(n) for match in pattern.finditer(message) for n in match.groups() if n}
