"""From one object's requests to its wants and problems. The rules that all sources share."""

from msgspec.structs import astuple, replace

from protodns.model.desired import AliasMode, DesiredRecord, ObjectRef, PartialRecord, SourceResult
from protodns.model.errors import InvalidInput
from protodns.model.names import parse_name
from protodns.model.problems import Problem, Reason
from protodns.model.records import View
from protodns.model.text import printable, quoted
from protodns.model.values import IP_TYPES, parse_ip
from protodns.sources.annotations import ALIAS, CONTROLLER, RETAIN, TARGET, TARGET_REF, TTL, VIEW
from protodns.sources.cluster import Cluster
from protodns.sources.hostspec import MAX_NAMES, MAX_VALUES, HostSpec, Sets, SourceProblem, Targets
from protodns.sources.kinds import KOPS_READERS, READERS, Reader
from protodns.sources.objects import KubeObject, Undecodable
from protodns.sources.rules import as_sets
from protodns.sources.srv import srv_names, srv_records
from protodns.sources.targets.references import follow

KOPS_TTL = 60
DEFAULT_TTL = 300

# Objects of these kinds ask only through annotations.
ANNOTATED_KINDS = frozenset({"Pod", "Service"})


class _TooManyNames(Exception):
    pass


class Reading:
    """One pass over one object."""

    def __init__(self, source: ObjectRef, obj: KubeObject, cluster: Cluster) -> None:
        # Why names are not asked for, each with the names concerned; none if it may be any.
        self.silences: list[tuple[list[str], str]] = []
        self._source = source
        self._obj = obj
        self._cluster = cluster
        self._notes = cluster.notes(obj)
        self._wants: dict[tuple[str, str], list[DesiredRecord]] = {}
        self._problems: set[Problem] = set()
        # The names that external-dns's rules gave or failed to give. They come before kops'.
        self._taken: set[tuple[str, str]] = set()
        self._hosts = 0
        # What each reference gave, by its path, name and view. Nothing, if it has no address.
        self._parts: dict[tuple[tuple[str, ...], str, View], list[tuple[DesiredRecord, Sets]]] = {}

    def outcome(self) -> SourceResult:
        kind, rules = self._source.kind, self._cluster.rules
        try:
            if isinstance(self._obj, Undecodable):
                self._report(Reason.INVALID_OBJECT, f"{printable(self._obj.fault)}; correct it")
            else:
                if rules.external_dns or kind not in ANNOTATED_KINDS:
                    self._read(READERS[kind], external_dns=True)
                if rules.kops and kind in KOPS_READERS:
                    self._read(KOPS_READERS[kind], external_dns=False)
        except _TooManyNames:
            self._wants, self._problems, self._parts = {}, set(), {}
            self._report(Reason.LIMIT_EXCEEDED, f"it asks for over {MAX_NAMES:,} names; split it")
        wants = [want for key in sorted(self._wants) for want in self._merged(self._wants[key])]
        parts = self._partial_records() if self._parts else ()
        return SourceResult(self._source, tuple(wants), tuple(sorted(self._problems)), parts)

    def _read(self, reader: Reader, *, external_dns: bool) -> None:
        try:
            other = self._notes.get(CONTROLLER) if external_dns else None
            if other and other != "dns-controller":
                self.silences.append(
                    ([], f"its controller annotation leaves it to {quoted(other)}")
                )
                return
            for item in reader(self._obj, self._notes, self._cluster):
                if isinstance(item, SourceProblem):
                    self._report(item.reason, item.message)
                else:
                    self._serve(item, external_dns)
        except SourceProblem as fault:
            self._report(fault.reason, fault.message)

    def _serve(self, request: HostSpec, external_dns: bool) -> None:
        if not request.hosts:
            if request.silence:
                self.silences.append(([], request.silence))
            return
        names = self._valid_names(request.hosts)
        view: View = "external"
        try:
            if (self._notes.get(VIEW) or request.view) == "internal":
                view = "internal"
            if external_dns:
                self._taken.update([(name, view) for name in names])
            elif self._taken:
                names = [name for name in names if (name, view) not in self._taken]
            self._notes.check(external_dns=external_dns)
            found = self._targets(request, external_dns)
            if found.sets or found.parts:
                self._publish(request, names, found, self._template(request, view, found))
            else:
                self.silences.append((names, found.silence))
        except SourceProblem as fault:
            self._fail(request, names, fault)
            if request.reference and fault.reason is Reason.NO_ADDRESS:
                for name in names:
                    self._parts.setdefault(((request.reference,), name, view), [])

    def _valid_names(self, hosts: list[str]) -> list[str]:
        self._hosts += len(hosts)
        if self._hosts > MAX_NAMES:
            raise _TooManyNames
        names = []
        for host in hosts:
            try:
                name = parse_name(host)
            except InvalidInput as error:
                self._report(Reason.INVALID_NAME, str(error))
                continue
            if name.endswith(("._tcp.", "._udp.", "._sctp.", "._tls.")):
                fix = f"add the domain, as in {name}example.com"
                self._report(Reason.NO_ZONE, f"{quoted(host)} is in no zone; {fix}")
            elif name[-2].isdigit() and parse_ip(name[:-1]):
                fix = "write a name here, and give addresses as targets"
                self._report(Reason.INVALID_NAME, f"{quoted(host)} is an address; {fix}")
            else:
                names.append(name)
        return names

    def _targets(self, request: HostSpec, external_dns: bool) -> Targets:
        if request.takes_reference and (reference := self._notes.get(TARGET_REF)):
            kind, namespace, name = reference
            return follow(self._cluster, kind, namespace or self._source.namespace, name)
        if external_dns and request.takes_target and (targets := self._notes.get(TARGET)):
            return self._cluster.rules.found(targets)
        return request.targets()

    def _template(self, request: HostSpec, view: View, found: Targets) -> DesiredRecord:
        """A want with all but its name, type and values."""
        ttl, keep_ttl = KOPS_TTL, False
        alias: AliasMode = "never"
        if request.dialect != "kops":
            ttl, keep_ttl = request.ttl or DEFAULT_TTL, request.keep_ttl
            try:
                ttl = request.ttl or self._notes.get(TTL) or DEFAULT_TTL
            except SourceProblem as fault:
                keep_ttl = True
                self._report(fault.reason, fault.message)
            wish = self._notes.get(ALIAS)
            alias = request.alias or ("elb" if wish is None else "always" if wish else "never")
        retain = bool(self._notes.get(RETAIN))
        created = self._obj.metadata.creation_timestamp
        return DesiredRecord(
            *(self._source, "", "", ttl, (), view, request.dialect, alias),
            *(retain, keep_ttl, found.last_resort, created),
        )

    def _publish(
        self, request: HostSpec, names: list[str], found: Targets, template: DesiredRecord
    ) -> None:
        for name in names:
            self._add(template, name, found.sets)
            if request.reference or found.parts:
                self._attribute(request, name, found, template)
            if not (request.ports or found.members) or name.startswith("*"):
                continue
            try:
                for member in found.members:
                    if member.hostname:
                        self._add(template, parse_name(f"{member.hostname}.{name}"), member.sets)
                for srv_name, values in srv_records(name, request.ports, found.members):
                    self._add(template, srv_name, (("SRV", values),))
            except InvalidInput as error:
                self._report(Reason.INVALID_NAME, str(error))
            except SourceProblem as fault:
                self._report(fault.reason, fault.message)

    def _add(self, template: DesiredRecord, name: str, sets: Sets) -> None:
        self._wants.setdefault((name, template.view), []).extend(_records(template, name, sets))
        if len(self._wants) > MAX_NAMES:
            raise _TooManyNames

    def _attribute(
        self, request: HostSpec, name: str, found: Targets, template: DesiredRecord
    ) -> None:
        """Note which reference gave which values, so that each can have a grace of its own."""
        for owner, sets in found.parts or (("", found.sets),):
            path = tuple(filter(None, (request.reference, owner)))
            given = self._parts.setdefault((path, name, template.view), [])
            if sets:
                given.append((template, sets))
            else:
                message = f"{owner} has no load balancer address; check its controller"
                self._fail(request, [name], SourceProblem(Reason.NO_ADDRESS, message))

    def _partial_records(self) -> tuple[PartialRecord, ...]:
        if len({path for path, _, _ in self._parts}) == 1 and all(self._parts.values()):
            return ()
        parts = []
        for (path, name, view), given in self._parts.items():
            records = [r for template, sets in given for r in _records(template, name, sets)]
            for record in records or [DesiredRecord(self._source, name, "", 0, (), view)]:
                parts.append(replace(PartialRecord(*astuple(record)), reference=path))
        return tuple(dict.fromkeys(parts))

    def _merged(self, wants: list[DesiredRecord]) -> list[DesiredRecord]:
        """One want of each type, from all that the object asked of one name."""
        if len(wants) > 1 and _overlap(wants):
            first = {want.type: want for want in reversed(wants)}
            by_type: dict[str, set[str]] = {}
            for want in wants:
                by_type.setdefault(want.type, set()).update(want.values)
            hosts = set(by_type.get("CNAME", ()))
            wants = [replace(first[kind], values=values) for kind, values in as_sets(by_type)]
            if lost := hosts.difference(*(w.values for w in wants if w.type == "CNAME")):
                name = wants[0].name
                message = (
                    f"{name} cannot also be a CNAME for {min(lost)}; "
                    "give it addresses or one host name"
                )
                self._report(Reason.TYPE_CONFLICT, message, name)
        for want in wants:
            if len(want.values) > MAX_VALUES:
                message = f"{want.name} would have over {MAX_VALUES:,} values; give it fewer"
                self._report(Reason.LIMIT_EXCEEDED, message, want.name)
                return []
        return wants

    def _fail(self, request: HostSpec, names: list[str], fault: SourceProblem) -> None:
        """Report a fault so that every name that the request once gave keeps its records."""
        if request.per_pod:
            self._report(fault.reason, fault.message)  # Its pods' names are not known here.
            return
        for name in names:
            for lost in (name, *srv_names(name, request.ports)):
                self._report(fault.reason, f"{lost[:-1]}: {fault.message}", lost)

    def _report(self, reason: Reason, message: str, name: str = "") -> None:
        self._problems.add(Problem(str(self._source), reason, message, name))


def _records(template: DesiredRecord, name: str, sets: Sets) -> list[DesiredRecord]:
    records = []
    for kind, values in sets:
        alias = template.alias if kind == "CNAME" else "never"
        records.append(replace(template, name=name, type=kind, values=values, alias=alias))
    return records


def _overlap(wants: list[DesiredRecord]) -> bool:
    """Whether two are of one type, or a CNAME stands beside an address."""
    kinds = {want.type for want in wants}
    return len(kinds) < len(wants) or ("CNAME" in kinds and not kinds.isdisjoint(IP_TYPES))
