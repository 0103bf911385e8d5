"""boto3's part: credentials, signing, endpoints and transport."""

import logging
import os
from typing import Any

import boto3
import botocore.session
from botocore.awsrequest import AWSHTTPConnectionPool, AWSHTTPSConnectionPool
from botocore.config import Config
from botocore.credentials import AssumeRoleCredentialFetcher, DeferredRefreshableCredentials
from botocore.exceptions import NoCredentialsError

from protodns.net.deadline import timed_connection
from protodns.providers.route53 import Route53Settings
from protodns.providers.route53.loader import lean_loader

# Route 53 is global, and each partition signs its requests for one region.
_SIGNING_REGIONS = {"aws": "us-east-1", "aws-cn": "cn-northwest-1", "aws-us-gov": "us-gov-west-1"}
_CONNECTIONS = 32

# Its debug lines hold session tokens, and its warnings tracebacks of errors that we report.
logging.getLogger("botocore").setLevel(logging.ERROR)
# botocore offers no hook for this, and its credential sources open connections of their own.
for _pool in (AWSHTTPConnectionPool, AWSHTTPSConnectionPool):
    _pool.ConnectionCls = timed_connection(_pool.ConnectionCls)


def credential_files() -> list[str]:
    return [
        os.path.expanduser(os.path.expandvars(os.environ.get(variable, default)))
        for variable, default in (
            ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
            ("AWS_CONFIG_FILE", "~/.aws/config"),
        )
    ]


def find_partition(settings: Route53Settings) -> str:
    session = _session(settings)
    return str(session.get_partition_for_region(_region(settings, session)))


def build_client(settings: Route53Settings) -> Any:
    """A client whose calls take a `Body` of ready XML, and return the answer's as `Body`."""
    session = _session(settings)
    region = _region(settings, session)
    session.set_config_variable("region", region)
    if session.get_credentials() is None:
        raise NoCredentialsError
    if settings.role_arn:
        session = _assuming_role(settings, session)
    client = boto3.Session(botocore_session=session).client(
        "route53",
        region_name=_SIGNING_REGIONS.get(session.get_partition_for_region(region), region),
        endpoint_url=settings.endpoint_url or None,
        config=Config(parameter_validation=False, max_pool_connections=_CONNECTIONS),
    )
    client.meta.events.register("before-parameter-build.route-53", _set_body_aside)
    client.meta.events.register("before-call.route-53", _send_body)
    client.meta.events.register("before-parse.route-53", _keep_answer)
    return client


def _session(settings: Route53Settings) -> Any:
    session = botocore.session.Session(profile=settings.profile or None)
    session.register_component("data_loader", lean_loader())
    # As the default, this also binds the STS calls that fetch credentials.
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


def _assuming_role(settings: Route53Settings, source: Any) -> Any:
    arguments = {"RoleSessionName": "protodns"}
    if settings.external_id:
        arguments["ExternalId"] = settings.external_id
    fetcher = AssumeRoleCredentialFetcher(
        source.create_client, source.get_credentials(), settings.role_arn, arguments
    )
    credentials = DeferredRefreshableCredentials(fetcher.fetch_credentials, "assume-role")
    session = _session(settings)
    session.register_component("credential_provider", _Given(credentials))
    return session


class _Given:
    """A credential chain of one link."""

    def __init__(self, credentials: Any) -> None:
        self._credentials = credentials

    def load_credentials(self) -> Any:
        return self._credentials


def _set_body_aside(params: dict[str, Any], context: dict[str, Any], **_: object) -> None:
    context["protodns_body"] = params.pop("Body", None)


def _send_body(params: dict[str, Any], context: dict[str, Any], **_: object) -> None:
    if body := context["protodns_body"]:
        params["body"] = body


def _keep_answer(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object
) -> None:
    customized_response_dict["Body"], response_dict["body"] = response_dict["body"], b""
