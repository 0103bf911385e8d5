"""The account behind the Route 53 stand-in: operations, credentials, quotas and the log."""

import itertools
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlsplit
from xml.sax.saxutils import escape

from tests.standins.route53_xml import (
    document,
    error_document,
    parse_changes,
    parse_zone_ids,
    rrset_xml,
    tags,
    zone_tags_xml,
    zone_xml,
)
from tests.standins.route53_zone import ApiError, HostedZone, stored_name

_OPERATIONS = [
    ("GET", "/2013-04-01/hostedzone()", "ListHostedZones"),
    ("GET", "/2013-04-01/hostedzone/([^/]+)", "GetHostedZone"),
    ("GET", "/2013-04-01/hostedzone/([^/]+)/rrset", "ListResourceRecordSets"),
    ("POST", "/2013-04-01/hostedzone/([^/]+)/rrset", "ChangeResourceRecordSets"),
    ("POST", "/2013-04-01/tags/hostedzone()", "ListTagsForResources"),
    ("GET", "/2013-04-01/change/([^/]+)", "GetChange"),
    ("POST", "()", "AssumeRole"),
]
_SIGNATURE = re.compile(
    r"AWS4-HMAC-SHA256 Credential=([^/]+)/\d{8}/([^/]+)/([^/]+)/aws4_request, ?"
    r"SignedHeaders=\S*host\S*, ?Signature=[0-9a-f]{64}"
)


@dataclass
class Request:
    operation: str
    target: str  # the id in the path
    query: dict
    at: float = field(default_factory=time.time)
    access_key: str = ""
    error: str = ""  # the code, if it failed
    changes: list = field(default_factory=list)  # (action, RRSet)
    listed: int = 0  # record sets in the answer


class _Bucket:
    def __init__(self, rate, burst):
        self._rate, self._burst = rate, burst
        self._level, self._at = burst, time.monotonic()
        self._lock = threading.Lock()

    def take(self, tokens):
        with self._lock:
            now = time.monotonic()
            self._level = min(self._burst, self._level + (now - self._at) * self._rate)
            self._at = now
            if self._level < tokens:
                raise ApiError("Throttling", "Rate exceeded")
            self._level -= tokens


class Account:
    def __init__(self):
        self.zones = {}  # by id
        self.log = []  # every Request, in order
        self.counts = Counter()  # by operation, and by error code
        self.load_balancers = {}  # host name without final dot: the addresses its aliases give
        self.signing_region = "us-east-1"
        self.access_keys = None  # a set of those that are valid; None accepts any
        self.roles = {}  # ARN: the external id that it asks for, or ""
        self.session_seconds = 3600
        self.denied = set()  # operations that IAM refuses
        self.denied_names = set()  # IAM refuses a batch with one of these, and does not say which
        self.denied_zones = set()  # ids of the zones that IAM does not grant
        self.rejected_names = set()
        self.health_checks = None  # a set of the ids that exist; None accepts any
        self.busy = 0  # so many writes get PriorRequestNotComplete
        self.page_size = 300
        self._requests = self._changes = None
        self._sessions = {}  # access key: token
        self._serial = itertools.count(1)
        self._lock = threading.Lock()

    def add_zone(self, name, *, private=False, zone_id=None):
        zone = HostedZone(zone_id or f"Z{next(self._serial)}", name, private)
        self.zones[zone.id] = zone
        return zone

    def throttle(self, requests=None, changes=None):
        """Each quota is (rate, burst), or None for none. Its bucket starts full."""
        self._requests = _Bucket(*requests) if requests else None
        self._changes = _Bucket(*changes) if changes else None

    def writes(self):
        """The change batches that were applied."""
        return [request for request in self.log if request.changes and not request.error]

    def handle(self, method, url, headers, body):
        """The request as it was logged, the HTTP status and the body of the answer."""
        request = _route(method, url, body)
        try:
            self._authenticate(request, headers)
            status, answer = 200, self._perform(request, body)
        except ApiError as error:
            request.error = error.code
            status, answer = error.status, error_document(error)
        with self._lock:
            self.log.append(request)
            self.counts.update(filter(None, (request.operation, request.error)))
        return request, status, answer

    def _authenticate(self, request, headers):
        signature = _SIGNATURE.fullmatch(headers.get("Authorization", ""))
        if not signature:
            raise ApiError("MissingAuthenticationToken", "Request is not signed", 403)
        request.access_key, region, service = signature.groups()
        if request.operation == "AssumeRole":
            scoped = service == "sts"
        else:
            scoped = (service, region) == ("route53", self.signing_region)
        if not scoped:
            raise ApiError("SignatureDoesNotMatch", "Credential is scoped wrongly.", 403)
        if request.access_key in self._sessions:
            valid = headers.get("X-Amz-Security-Token") == self._sessions[request.access_key]
        else:
            valid = self.access_keys is None or request.access_key in self.access_keys
        if not valid:
            raise ApiError("InvalidClientTokenId", "The security token is invalid.", 403)
        if request.operation in self.denied or request.target in self.denied_zones:
            raise _not_authorized(f"{service}:{request.operation}")

    def _perform(self, request, body):
        if request.operation == "AssumeRole":
            return self._assume_role(request.query)
        if self._requests:
            self._requests.take(1)
        match request.operation:
            case "ListHostedZones":
                inner = self._list_zones(request.query)
            case "GetHostedZone":
                inner = self._describe(self._zone(request))
            case "ListResourceRecordSets":
                inner = self._list_sets(request)
            case "ChangeResourceRecordSets":
                inner = self._change(request, body)
            case "ListTagsForResources":
                zones = (self.zones[zone_id] for zone_id in parse_zone_ids(body))
                inner = tags(ResourceTagSets="".join(map(zone_tags_xml, zones)))
            case "GetChange":
                inner = _change_info(request.target, "INSYNC")
            case _:
                raise ApiError("UnknownOperationException", "No such operation", 404)
        return document(f"{request.operation}Response", inner)

    def _zone(self, request):
        if request.target not in self.zones:
            message = f"No hosted zone found with ID: {request.target}"
            raise ApiError("NoSuchHostedZone", message, 404)
        return self.zones[request.target]

    def _describe(self, zone):
        servers = "".join(tags(NameServer=host[:-1]) for host in zone.values(zone.name, "NS"))
        delegation = None if zone.private else tags(NameServers=servers)
        return zone_xml(zone) + tags(DelegationSet=delegation)

    def _list_zones(self, query):
        size = _page_size(query, 100)
        ids = sorted(zone_id for zone_id in self.zones if zone_id >= query.get("marker", ""))
        return tags(
            HostedZones="".join(zone_xml(self.zones[zone_id]) for zone_id in ids[:size]),
            Marker=query.get("marker"),
            IsTruncated=len(ids) > size,
            NextMarker=ids[size] if len(ids) > size else None,
            MaxItems=size,
        )

    def _list_sets(self, request):
        zone, size = self._zone(request), _page_size(request.query, self.page_size)
        name, kind, set_id = (request.query.get(key, "") for key in ("name", "type", "identifier"))
        if (kind and not name) or (set_id and not kind):
            raise ApiError("InvalidInput", "The input is not valid.")
        sets = zone.page(name and stored_name(name), kind, set_id, size + 1)
        cursor = ""
        if len(sets) > size:
            following = sets.pop()
            cursor = tags(
                NextRecordName=following.name,
                NextRecordType=following.type,
                NextRecordIdentifier=escape(following.set_id) or None,
            )
        request.listed = len(sets)
        page = tags(ResourceRecordSets="".join(map(rrset_xml, sets)), IsTruncated=bool(cursor))
        return page + cursor + tags(MaxItems=size)

    def _change(self, request, body):
        zone = self._zone(request)
        request.changes = parse_changes(body)
        denied = set(map(stored_name, self.denied_names))
        if any(rrset.name in denied for _, rrset in request.changes):
            raise _not_authorized("route53:ChangeResourceRecordSets")
        for action, rrset in request.changes if self.health_checks is not None else ():
            check = dict(rrset.extras).get("HealthCheckId")
            if check and action != "DELETE" and check not in self.health_checks:
                message = f"No health check exists with the specified ID {check}"
                raise ApiError("NoSuchHealthCheck", message, 404)
        with self._lock:
            if self.busy:
                self.busy -= 1
                message = "Route 53 was still processing a prior request."
                raise ApiError("PriorRequestNotComplete", message)
        tokens = sum(2 if action == "UPSERT" else 1 for action, _ in request.changes)
        if bucket := self._changes:
            bucket.take(tokens)
        try:
            zone.apply(request.changes, set(map(stored_name, self.rejected_names)))
        except ApiError:
            if bucket:  # a refused batch is taken to spend no change tokens
                bucket.take(-tokens)
            raise
        return _change_info(f"C{next(self._serial)}", "PENDING")

    def _assume_role(self, form):
        arn = form.get("RoleArn")
        if form.get("Action") != "AssumeRole" or self.roles.get(arn) != form.get("ExternalId", ""):
            raise _not_authorized("sts:AssumeRole")
        key = f"ASIASTANDIN{next(self._serial):09}"
        self._sessions[key] = f"token-of-{key}"
        credentials = tags(
            AccessKeyId=key,
            SecretAccessKey="stand-in",
            SessionToken=self._sessions[key],
            Expiration=_timestamp(self.session_seconds),
        )
        result = tags(Credentials=credentials, AssumedRoleUser=tags(Arn=arn, AssumedRoleId="AROA"))
        namespace = "https://sts.amazonaws.com/doc/2011-06-15/"
        return document("AssumeRoleResponse", tags(AssumeRoleResult=result), namespace)


def _route(method, url, body):
    parts = urlsplit(url)
    for verb, pattern, operation in _OPERATIONS:
        if verb == method and (match := re.fullmatch(pattern, parts.path.rstrip("/"))):
            query = body.decode() if operation == "AssumeRole" else parts.query
            return Request(operation, match[1], dict(parse_qsl(query)))
    return Request("Unknown", parts.path, {})


def _page_size(query, most):
    asked = query.get("maxitems", str(most))
    if not asked.isdigit() or int(asked) < 1:
        raise ApiError("InvalidInput", "maxitems must be a positive number")
    return min(int(asked), most)


def _change_info(change_id, status):
    return tags(ChangeInfo=tags(Id=f"/change/{change_id}", Status=status, SubmittedAt=_timestamp()))


def _timestamp(ahead=0):
    return (datetime.now(UTC) + timedelta(seconds=ahead)).strftime("%Y-%m-%dT%H:%M:%SZ")


def _not_authorized(action):
    return ApiError("AccessDenied", f"User is not authorized to perform: {action}", 403)
