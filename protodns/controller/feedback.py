"""What is written back to Kubernetes: each object's Events, and DNSEndpoints' status."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from msgspec import Raw, Struct

from protodns.config.settings import EmittingSettings
from protodns.controller.cluster import Cluster, Endpoint
from protodns.controller.kube.client import Client, Resource
from protodns.controller.kube.kubeconfig import ClusterError
from protodns.engine.queue import FairQueue
from protodns.model.clock import Clock
from protodns.model.desired import ObjectRef
from protodns.model.problems import Problem, Reason
from protodns.model.text import printable
from protodns.sources.hostspec import Deliberate
from protodns.sources.kinds.dnsendpoint import Readiness
from protodns.sources.skip_reasons import why_unpublished

if TYPE_CHECKING:
    from protodns.engine.pipeline import Pipeline, Progress

log = logging.getLogger(__name__)

_EVENT_BURST = 50
_EVENTS_PER_SECOND = 2.0
_MAX_MESSAGE = 1000
_PAUSE_AFTER_FAILURE = 10.0
# Warnings are repeated this often. By default the API server drops an Event after twice as long.
_RENEWAL = 1800
_NO_EVENT, _NO_STATUS = "no Event was recorded", "observedGeneration was not set"
_OUTAGES = (Reason.PROVIDER_ERROR, Reason.MISSING_ZONE, Reason.AMBIGUOUS_ZONE)


class _Notice(Struct, frozen=True, gc=False):
    reason: str
    message: str
    name: str = ""
    type: str = "Warning"


_PENDING = _Notice("Pending", "its names are not in their zones yet", type="Normal")


class _Object(Struct, gc=False):
    uid: str
    # It was there before we led, so good news about it is no news.
    is_old: bool
    # Why a name that it mentions gets no record, although it has no problem.
    why_skipped: str = ""
    # What is true of it now, and what of that its Events say.
    notices: tuple[_Notice, ...] = ()
    told: tuple[_Notice, ...] = ()
    # When an Event of it last stopped being true, in milliseconds. Later ones get other names.
    retracted_at: int = 0
    # The generation and the verdict that we last wrote to its status.
    reported: tuple[int, _Notice] | None = None


class Feedback:
    """That of one term of leadership. It looks only at objects that have changed, or wait."""

    def __init__(
        self, client: Client, cluster: Cluster, pipeline: "Pipeline", clock: Clock
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._settings = cluster.settings
        self._sightings = cluster.sightings
        self._pipeline = pipeline
        self._clock = clock
        self._objects: dict[ObjectRef, _Object] = {}
        self._period = 0
        # A first start creates every name, and an Event for each would take hours.
        self._first_events_left = _EVENT_BURST
        self._board: Sequence[Problem] = ()
        self._problems: dict[ObjectRef, list[_Notice]] = {}
        self._outages: dict[str, Problem] = {}
        self._waiting: set[ObjectRef] = set()
        # What the last look found. It is queued by the next, so that a passing state is not told.
        self._found: list[tuple[ObjectRef, _Notice]] = []
        self._events: dict[str, FairQueue[tuple[ObjectRef, _Notice]]] = {
            kind: FairQueue() for kind in ("Warning", "Normal")
        }
        self._statuses: dict[ObjectRef, tuple[Endpoint, _Notice]] = {}
        # When a kind of write last failed in a namespace, and the HTTP statuses logged so far.
        self._refused_at: dict[tuple[str, str], float] = {}
        self._logged: set[tuple[str, int]] = set()
        self._tokens, self._refilled_at = float(_EVENT_BURST), clock.now()
        with cluster.current() as index:
            # An object that comes between now and the first look is new, and gets all its Events.
            self._at_start = {*index.publishing, *self._sightings.unread}

    def report(self, may_write: Callable[[], bool], *, once: bool = False) -> None:
        """Write what has been true since the last call, or with `once` what is true now."""
        found, self._found, statuses = self._found, [], self._statuses.copy()
        self._look(once=once)
        for source, notice in self._found if once else found:
            self._events[notice.type].add([(source, notice)], source.namespace)
        self._record_events(may_write)
        for source, due in self._statuses.copy().items():
            if (once or statuses.get(source) == due) and may_write():
                self._set_status(source, *due)

    def _look(self, *, once: bool) -> None:
        old, self._at_start, sightings = self._at_start, set(), self._sightings
        with self._cluster.current() as index:
            changed = old | index.reread | sightings.changed
            first = sightings.changed & sightings.endpoints.keys()
            index.reread, sightings.changed = set(), set()
            gone = len(self._objects) > 2 * (len(index.publishing) + len(sightings.unread))
        waiting, self._waiting = self._waiting, set()
        if self._period != (period := int(self._clock.wall() // _RENEWAL)):
            self._period, gone = period, True
            for known in self._objects.values():
                known.told = tuple(one for one in known.told if one.type == "Normal")
        first.update(self._take_problems())
        for source in first:
            self._look_at(source, is_changed=source in changed, is_old=source in old)
        # A command writes only one burst of Events, so it need not look for more.
        enough = len(self._found) + _EVENT_BURST if once else math.inf
        for source in changed.union(waiting, self._objects if gone else ()) - first:
            if len(self._found) < enough:
                self._look_at(source, is_changed=source in changed, is_old=source in old)

    def _take_problems(self) -> list[ObjectRef]:
        """Returns the objects whose problems have changed."""
        if (board := self._pipeline.problems()) is self._board:
            return []
        before, now = self._problems, defaultdict[ObjectRef, list[_Notice]](list)
        for source, problem in self._pipeline.index.with_objects(board):
            now[source].append(_Notice(problem.reason, problem.message, problem.name))
        self._board, self._problems = board, dict(now)
        self._outages = {one.source: one for one in board if one.reason in _OUTAGES}
        return [one for one in before.keys() | now.keys() if before.get(one) != now.get(one)]

    def _look_at(self, source: ObjectRef, *, is_changed: bool, is_old: bool) -> None:
        self._statuses.pop(source, None)
        with self._cluster.current() as index:
            latest, endpoint = index.latest(source), self._sightings.endpoints.get(source)
            uid, why = self._sightings.unread.get(source) or (index.uid(source), "")
            known = self._objects.pop(source, None)
            if not uid:
                return
            if known is None or known.uid != uid:
                known, is_changed = _Object(uid, is_old), True
            if is_changed and self._settings.controller.events:
                known.why_skipped = why_unpublished(index, *latest) if latest else ""
        self._objects[source] = known
        problems = self._problems.get(source, [])
        notices = [_skipped(one, self._settings.owner) for one in (why, known.why_skipped) if one]
        progress = self._pipeline.progress(latest[1]) if latest else None
        if latest and (progress is None or progress.waiting):
            self._waiting.add(source)
        # A failover is reported, but the name is served as it should be.
        verdict = next((one for one in problems if one.reason != Reason.FAILOVER), _PENDING)
        if progress and progress.waiting:
            notices += self._outages_of(progress)
        elif progress and verdict is _PENDING:
            names = ", ".join(name[:-1] for name in progress.published)
            message = f"published {names}"[:_MAX_MESSAGE] if names else "it asks for no name"
            verdict = _Notice("Published", message, type="Normal")
            if names:
                notices.append(verdict)
            else:
                verdict = next((one for one in notices if one.type == "Warning"), verdict)
        if self._settings.controller.events:
            if known.is_old and progress and progress.has_created and self._first_events_left:
                known.is_old, self._first_events_left = False, self._first_events_left - 1
            self._note(source, known, (*problems, *notices))
        if endpoint and progress and self._is_outdated(known, endpoint, verdict):
            self._statuses[source] = endpoint, verdict

    def _outages_of(self, progress: "Progress") -> list[_Notice]:
        """The provider's own words change from try to try, and are for operators."""
        places = sorted(self._outages.keys() & set[str]().union(*progress.waiting.values()))
        message = "its names wait, because {} cannot be used; the controller's log says why"
        return [_Notice(self._outages[one].reason, message.format(one)) for one in places]

    def _note(self, source: ObjectRef, known: _Object, notices: tuple[_Notice, ...]) -> None:
        good = tuple(one for one in notices if one.type == "Normal")
        # Good news is not retracted while a change is under way, only by other news.
        is_news = bool(good) and source not in self._waiting
        if any(one not in notices and (is_news or one.type == "Warning") for one in known.told):
            known.told = tuple(one for one in known.told if one in notices and one not in good)
            known.retracted_at, known.is_old = int(self._clock.wall() * 1000), False
        if known.is_old and source not in self._waiting and (good or not notices):
            known.told, known.is_old = known.told + good, False
        known.notices = notices
        news = (one for one in notices if not (known.is_old and one in good))
        self._found += ((source, one) for one in news if one not in known.told)

    def _record_events(self, may_write: Callable[[], bool]) -> None:
        """Warnings go first, and namespaces take turns, so that one's many delay no other's."""
        now = self._clock.now()
        earned = (now - self._refilled_at) * _EVENTS_PER_SECOND
        self._tokens, self._refilled_at = min(_EVENT_BURST, self._tokens + earned), now
        for queue in self._events.values():
            failed = []
            while self._tokens >= 1 and may_write() and (entry := queue.pop()):
                if not self._record(*entry):
                    failed.append(entry)
            for entry in failed:
                queue.add([entry], entry[0].namespace)

    def _record(self, source: ObjectRef, notice: _Notice) -> bool:
        """False if it has to be tried again."""
        known, namespace = self._objects.get(source), source.namespace or "default"
        if known is None or notice not in known.notices or notice in known.told:
            return True
        if self._is_paused(_NO_EVENT, namespace):
            return False
        # The same after a restart, so that the API server refuses a repeat.
        since = max(known.retracted_at, self._period * _RENEWAL * 1000)
        stamp, (resource, kind) = _timestamp(), self._cluster.locate(source)
        event: dict[str, Any] = {
            "metadata": {"name": f"{event_name(notice, source, known.uid)}{since:x}"},
            "involvedObject": {
                "apiVersion": resource.api_version,
                "kind": kind,
                "namespace": source.namespace,
                "name": source.name,
                "uid": known.uid,
            },
            "type": notice.type,
            "reason": notice.reason,
            "message": _shown(notice),
            "source": {"component": "protodns"},
            "firstTimestamp": stamp,
            "lastTimestamp": stamp,
            "count": 1,
        }
        group = ""
        if isinstance(self._settings, EmittingSettings):
            group, event = "events.k8s.io", _as_external_dns(event, self._settings.events_emit)
        try:
            if event:
                events = Resource(group, "v1", "events", namespace)
                self._client.call("create", events, into=Raw, body=event)
                self._tokens -= 1
        except ClusterError as error:
            if error.status != 409:
                self._note_refusal(_NO_EVENT, namespace, error)
                return False
        known.told = (*(one for one in known.told if one in known.notices), notice)
        return True

    def _status(self, endpoint: Endpoint, verdict: _Notice) -> tuple[int, Readiness]:
        """external-dns's CRD keeps only `observedGeneration`, so that lags while it is blocked."""
        is_ready = verdict.reason == "Published"
        lags = not (is_ready or self._cluster.index.rules.quirks.observes_blocked_generations)
        return endpoint.generation - lags, Readiness("Ready", str(is_ready), _shown(verdict))

    def _is_outdated(self, known: _Object, endpoint: Endpoint, verdict: _Notice) -> bool:
        observed, ready = self._status(endpoint, verdict)
        status = endpoint.status
        stored = next((one for one in status.conditions if one.type == "Ready"), None)
        if verdict is _PENDING and status.observed_generation is not None:
            return False
        if status.observed_generation == observed and stored in (None, ready):
            return False
        # Another install may publish what we cannot. Its word stands, and we do not fight it.
        is_ready = (stored or ready).status == "True" and status.observed_generation == observed
        mends = verdict.reason == "Published" and not is_ready
        return mends or known.reported != (endpoint.generation, verdict)

    def _set_status(self, source: ObjectRef, endpoint: Endpoint, verdict: _Notice) -> None:
        if self._is_paused(_NO_STATUS, source.namespace):
            return
        observed, ready = self._status(endpoint, verdict)
        condition = {
            "type": ready.type,
            "status": ready.status,
            "reason": verdict.reason,
            "message": ready.message,
            "observedGeneration": endpoint.generation,
            "lastTransitionTime": _timestamp(),
        }
        change: dict[str, dict[str, object]] = {
            "metadata": {"resourceVersion": endpoint.resource_version},
            "status": {"observedGeneration": observed, "conditions": [condition]},
        }
        try:
            _patch_status(self._client, self._cluster.locate(source)[0], source.name, change)
            self._objects[source].reported = endpoint.generation, verdict
        except ClusterError as error:
            # It has changed or gone since, or its CRD has no status.
            if error.status not in (404, 409):
                self._note_refusal(_NO_STATUS, source.namespace, error)
                return
        del self._statuses[source]

    def _is_paused(self, what: str, namespace: str) -> bool:
        refused_at = self._refused_at.get((what, namespace), -math.inf)
        return self._clock.now() - refused_at < _PAUSE_AFTER_FAILURE

    def _note_refusal(self, what: str, namespace: str, error: ClusterError) -> None:
        self._refused_at[what, namespace] = self._clock.now()
        if (what, error.status) not in self._logged:
            self._logged.add((what, error.status))
            log.warning("%s: %s", what, error)


@lru_cache(typed=True)  # Thousands of objects can have the same reason.
def _skipped(why: str, owner: str) -> _Notice:
    if isinstance(why, Deliberate):
        return _Notice("Ignored", f"{owner} skips it: {why}", type="Normal")
    return _Notice("NotPublished", why)


def _as_external_dns(event: dict[str, Any], emitted: Sequence[str]) -> dict[str, Any]:
    """With its reasons, for the API that its RBAC grants. Empty if it was not asked for."""
    is_warning = event["type"] == "Warning"
    reason = "RecordError" if is_warning else "RecordReady"
    if reason not in emitted or not (is_warning or event["reason"] == "Published"):
        return {}
    return {
        "metadata": event["metadata"],
        "regarding": event["involvedObject"],
        "type": event["type"],
        "reason": reason,
        "action": "FailedSync" if is_warning else "Updated",
        # This API's limit is in bytes.
        "note": event["message"].encode()[:_MAX_MESSAGE].decode(errors="ignore"),
        "eventTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "reportingController": "external-dns",
        "reportingInstance": f"external-dns/source/{event['involvedObject']['kind'].lower()}",
    }


def _patch_status(
    client: Client, resource: Resource, name: str, change: dict[str, dict[str, object]]
) -> None:
    try:
        client.call("patch", resource, f"{name}/status", into=Raw, body=change)
    except ClusterError as denial:
        if denial.status != 403:
            raise
        # external-dns's chart grants `update` and not `patch`.
        try:
            whole = client.call("get", resource, name, into=dict[str, Any])
            whole |= {key: (whole.get(key) or {}) | new for key, new in change.items()}
            client.call("update", resource, f"{name}/status", into=Raw, body=whole)
        except ClusterError as error:
            raise (denial if error.status == 403 else error) from None


def event_name(about: Problem | _Notice, source: ObjectRef, uid: str) -> str:
    """How the names of all Events about one thing begin."""
    identity = "\n".join((uid, about.reason, about.name, _shown(about)))
    digest = sha256(identity.encode(errors="replace")).hexdigest()[:16]
    return f"{source.name[:200].rstrip('.-')}.{digest}"


def _shown(about: Problem | _Notice) -> str:
    return printable(about.message)[:_MAX_MESSAGE]


def _timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
