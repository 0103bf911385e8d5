"""From one object's host name specs to its desired records, by the rules that all kinds share."""

from collections import defaultdict
from hashlib import sha256
from operator import attrgetter

from msgspec.structs import replace

from protodns.model.desired import (
    INVALID_DOMAIN,
    NEWER_RULE,
    AliasMode,
    DesiredRecord,
    Fault,
    ObjectRef,
    SourceResult,
)
from protodns.model.errors import InvalidInput
from protodns.model.names import parse_name
from protodns.model.problems import Problem, Reason
from protodns.model.records import Properties, View, grouped
from protodns.model.text import printable, quoted
from protodns.model.values import is_private, parse_ip
from protodns.sources import annotations as keys
from protodns.sources.annotations import Annotations, canonical
from protodns.sources.declaration import Cluster
from protodns.sources.hostspec import (
    Deliberate,
    HostSpec,
    LeftOut,
    SourceProblem,
    Specs,
    Targets,
    no_address,
)
from protodns.sources.objects import KubeObject, Undecodable
from protodns.sources.records import OverBudget, Records, srv_name, srv_targets
from protodns.sources.routing import routing_of
from protodns.sources.rules import IGNORED_TTL
from protodns.sources.templated import template_passes

KOPS_TTL = 60
# With these problems the object's records are published all the same.
_HARMLESS = (Reason.INVALID_TTL, Reason.TYPE_CONFLICT)


class Reading:
    """One pass over one object."""

    def __init__(self, source: ObjectRef, obj: KubeObject, cluster: Cluster) -> None:
        # Each with the names that it explains. With no names, it may explain any.
        self.skip_reasons: list[tuple[list[str], str]] = []
        self._source = source
        self._label = ""  # One string for all its problems, made at the first.
        self._obj = obj
        self._cluster = cluster
        self._rules = cluster.rules
        self._annotations = cluster.rules.annotations(obj)
        self._desired = Records()
        self._problems: set[Problem] = set()
        # Per view, the names that external-dns's rules claim. They override kops annotations.
        self._taken: dict[View, set[str]] = defaultdict(set)
        self._losses: set[Problem] = set()
        self._left_out: LeftOut | None = None

    def result(self) -> SourceResult:
        desired = self._records()
        result = SourceResult(self._source, desired)
        # In an emergency, a value that cannot be read must not undo a hand edit.
        pauses = self._annotations.given.get(keys.PAUSED.name)
        if pauses and any(text.strip().lower() != "false" for _, text in pauses):
            # It asks for nothing, and its faults hold the names that it has.
            message = f"its names are left as they are in the zone; remove {pauses[0][0]} to resume"
            names = sorted({"", *(item.name for item in desired)})
            faults = tuple(Fault(Reason.PAUSED, name, "unknown") for name in names)
            result = SourceResult(self._source, (), (self._report(Reason.PAUSED, message),), faults)
        elif self._problems:
            problems = tuple(sorted(self._problems))
            result = SourceResult(self._source, desired, problems, self._faults(problems, desired))
        return self._without(self._left_out, result) if self._left_out else result

    def _without(self, left: LeftOut, result: SourceResult) -> SourceResult:
        excluded = (item for item in result.wants if left.names is None or item.name in left.names)
        former = grouped(excluded, attrgetter("name"))
        held = tuple(Fault(NEWER_RULE, n, "follow", tuple(items)) for n, items in former.items())
        if left.names is None:
            self.skip_reasons = [([], Deliberate(left.why))]
            return SourceResult(self._source, faults=held)
        self.skip_reasons.append((list(former), Deliberate(left.why)))
        wants = tuple(item for item in result.wants if item.name not in former)
        return replace(result, wants=wants, faults=result.faults + held)

    def _faults(
        self, problems: tuple[Problem, ...], desired: tuple[DesiredRecord, ...]
    ) -> tuple[Fault, ...]:
        spoiling = [problem for problem in problems if problem.reason not in _HARMLESS]
        if self._losses.issuperset(spoiling):
            return tuple(Fault(problem, problem.name, "lost") for problem in spoiling)
        if any(one.reason is Reason.LIMIT_EXCEEDED and not one.name for one in spoiling):
            return (Fault(spoiling[0], "", "unknown"),)
        # What the object would ask for, but for its bad annotations.
        lenient = Reading(self._source, self._obj, self._cluster)
        lenient._annotations = self._rules.annotation_parser.lenient(self._annotations)
        asked = set(desired)
        others = grouped((r for r in lenient._records() if r not in asked), attrgetter("name"))
        is_guess = lenient._annotations.hides_targets()
        faults = [Fault(None, n, "follow", tuple(items), is_guess) for n, items in others.items()]
        faults += (
            Fault(p, p.name, "lost" if p in lenient._losses else "unknown", is_guess=is_guess)
            for p in sorted(lenient._problems)
            if p.reason not in _HARMLESS
        )
        faults += (
            Fault(problem, problem.name, "absent", is_guess=is_guess)
            for problem in spoiling
            if problem not in lenient._problems and problem.name not in others
        )
        return tuple(faults)

    def _records(self) -> tuple[DesiredRecord, ...]:
        try:
            self._read_object()
        except SourceProblem as problem:
            self._report_problem(problem)
        except OverBudget as over:
            self._problems = set()
            self._report(Reason.LIMIT_EXCEEDED, str(over))
            return ()
        desired = tuple(self._desired.merged(self._report))
        if not (types := self._rules.settings.record_types):
            return desired
        for record in desired:
            if record.type not in types:
                why = f"controller.recordTypes lacks {record.type}"
                self.skip_reasons.append(([record.name], why))
        return tuple(record for record in desired if record.type in types)

    def _read_object(self) -> None:
        obj, own, cluster, rules = self._obj, self._annotations, self._cluster, self._rules
        if isinstance(obj, Undecodable):
            raise SourceProblem(Reason.INVALID_OBJECT, f"{printable(obj.error)}; correct it")
        kind = cluster.kinds[self._source.kind]
        if kind.read and (rules.external_dns or not kind.annotated_only):
            self._read(kind.read(obj, own, cluster), external_dns=True)
        if rules.kops and kind.read_kops:
            self._read(kind.read_kops(obj, own, cluster), external_dns=False)
        if obj.metadata.templated:
            names = self._desired.names
            for specs in template_passes(kind, obj, own, cluster, names, self._problems):
                self._read(specs, external_dns=True)
        if not own.is_lenient:
            rules.annotation_parser.check_name_keys(own.given)

    def _read(self, specs: Specs, *, external_dns: bool) -> None:
        try:
            other = self._annotations.get(keys.CONTROLLER) if external_dns else None
            if other and other != "dns-controller":
                why = f"its controller annotation leaves it to {quoted(other)}"
                specs = iter([Deliberate(why)])
            for item in specs:
                if isinstance(item, HostSpec):
                    self._add_spec(item, external_dns)
                elif isinstance(item, SourceProblem):
                    self._report_problem(item)
                elif isinstance(item, LeftOut):
                    self._left_out = item
                else:
                    self.skip_reasons.append(([], item))
        except SourceProblem as problem:
            self._report_problem(problem)

    def _add_spec(self, spec: HostSpec, external_dns: bool) -> None:
        if not spec.hosts:
            return
        names, own = self._valid_names(spec.hosts), self._annotations
        annotations = own if spec.given is None else replace(own, given=spec.given)
        try:
            default = "external" if external_dns and self._rules.quirks.no_views else spec.view
            stated = annotations.get(keys.VIEW) or default
            view: View = "internal" if stated == "internal" else "external"
            if external_dns:
                self._taken[view].update(names)
            elif self._taken:
                names = [name for name in names if name not in self._taken[view]]
            annotations.check(external_dns=external_dns)
            found = self._resolved(self._targets(spec, annotations, external_dns), annotations)
            for owner in found.lacking:
                message = f"{owner} has no load balancer address; check its controller"
                self._fail(spec, names, no_address(message))
            if not found.sets:
                self.skip_reasons.append((names, found.skip_reason))
                return
            template = self._template(spec, annotations, view, found)
            asked = annotations.get(keys.RECORD_TYPE)
            if asked == "ptr" if asked else self._rules.settings.create_ptr:
                self._desired.add_pointers(template, names, found)
            self._publish(spec, names, found, template)
            for key, text in annotations.given.get(IGNORED_TTL, ()):
                cause = f"{key}: {quoted(text)} is not a TTL, so the default holds"
                self._report(Reason.INVALID_TTL, f"{cause}; write 300 or 5m")
        except SourceProblem as problem:
            self._fail(spec, names, problem)

    def _valid_names(self, hosts: list[str]) -> list[str]:
        self._desired.spend(hosts=len(hosts))
        names = []
        for host in hosts:
            try:
                names.append(_host_name(host))
            except SourceProblem as problem:
                if self._annotations.is_lenient:
                    names.append(sha256(ascii(host).encode()).hexdigest()[:16] + INVALID_DOMAIN)
                else:
                    self._report_problem(problem)
        return list(dict.fromkeys(names)) if len(names) > 1 else names

    def _targets(self, spec: HostSpec, annotations: Annotations, external_dns: bool) -> Targets:
        if spec.takes_reference and (reference := annotations.get(keys.TARGET_REF)):
            kind, namespace, name = reference
            return self._cluster.follow(kind, namespace or self._source.namespace, name)
        if external_dns and spec.takes_target and (targets := annotations.get(keys.TARGET)):
            return self._rules.found(targets)
        return spec.targets()

    def _resolved(self, found: Targets, annotations: Annotations) -> Targets:
        if (resolves := annotations.get(keys.RESOLVE)) is None:
            for_all = self._rules.settings.resolve_load_balancers
            resolves = found.resolves or (for_all and self._source.kind == "Service")
        if not (resolves and found.balancer):
            return found
        addresses = self._rules.found(self._cluster.hosts.resolved(found.balancer))
        return replace(found, sets=addresses.sets, skip_reason=addresses.skip_reason)

    def _template(
        self, spec: HostSpec, annotations: Annotations, view: View, found: Targets
    ) -> DesiredRecord:
        """A desired record with all but its name, type and values."""
        settings, is_stated = self._rules.settings, bool(annotations.get(keys.VIEW))
        if isinstance(found.view, SourceProblem) and not (is_stated or annotations.is_lenient):
            found.view.throw()
        inherits = found.view in ("internal", "external") and not is_stated and view == "external"
        view = "internal" if inherits and found.view == "internal" else view
        ttl, keep_ttl, identifier = KOPS_TTL, False, ""
        alias: AliasMode = "never"
        properties: Properties = ()
        if spec.dialect != "kops":
            try:
                ttl = annotations.get(keys.TTL) or 0
            except SourceProblem as problem:
                ttl = 0
                self._report_problem(problem)
            keep_ttl = not ttl and (settings.keep_ttl or keys.TTL.name in annotations.given)
            alias = annotations.get(keys.ALIAS) or "elb"
            identifier, properties = routing_of(annotations, self._rules)
            # A proxy on the internet would expose an internal name, or could not reach it.
            if (proxied := annotations.get(keys.CLOUDFLARE_PROXIED)) and view == "external":
                properties += ((keys.CLOUDFLARE_PROXIED.name, proxied),)
        retain, is_shared = bool(annotations.get(keys.RETAIN)), annotations.get(keys.SHARED)
        return DesiredRecord(
            self._source,
            name="",
            type="",
            ttl=max(ttl or settings.default_ttl, settings.min_ttl),
            values=(),
            view=view,
            dialect=spec.dialect,
            alias=alias,
            retain=retain,
            keep_ttl=keep_ttl,
            last_resort=found.last_resort,
            created=self._obj.metadata.creation_timestamp,
            properties=properties,
            sharing=annotations.sharing(found.port or self._obj.tcp_port) if is_shared else None,
            set_identifier=identifier,
            view_stated_by="object" if is_stated else "gateway" if inherits else "",
        )

    def _publish(
        self, spec: HostSpec, names: list[str], found: Targets, template: DesiredRecord
    ) -> None:
        desired = self._desired
        for name in names:
            desired.add(template, name, found.sets)
        if not (found.members or spec.ports):
            return
        pods, targets = [pod for pod in found.members if pod.hostname], srv_targets(found.members)
        private = all(is_private(value) for _, values in found.sets for value in values)
        for name in (name for name in names if not name.startswith("*")):
            try:
                for pod in pods:
                    desired.add(template, parse_name(f"{pod.hostname}.{name}"), pod.sets)
                for port in spec.ports:
                    values = sorted(f"0 50 {n} {label}{name}" for n, label in targets(port))
                    owner = parse_name(srv_name(name, port))
                    desired.spend(len(values))
                    if sets := self._rules.literal("SRV", tuple(values)).sets:
                        desired.add(replace(template, leads_to_private=private), owner, sets)
            except InvalidInput as error:
                self._report(Reason.INVALID_NAME, str(error))
            except SourceProblem as problem:
                self._report_problem(problem)

    def _fail(self, spec: HostSpec, names: list[str], problem: SourceProblem) -> None:
        """Report a problem under each of the spec's names, to keep its last good records."""
        if spec.per_pod:
            # The per-pod names are unknown here. A problem with no name covers them all.
            self._report_problem(problem)
            return
        self._desired.spend(len(names) * (1 + len(spec.ports)))
        for name in names:
            for lost in (name, *(canonical(srv_name(name, port)) for port in spec.ports)):
                if lost.endswith("."):
                    self._report_problem(problem, lost)

    def _report_problem(self, problem: SourceProblem, name: str = "") -> None:
        message = f"{name[:-1]}: {problem.message}" if name else problem.message
        reported = self._report(problem.reason, message, name)
        if problem.is_loss:
            self._losses.add(reported)

    def _report(self, reason: Reason, message: str, name: str = "") -> Problem:
        self._label = self._label or str(self._source)
        self._problems.add(problem := Problem(self._label, reason, message, name))
        return problem


def _host_name(host: str) -> str:
    try:
        name = parse_name(host)
    except InvalidInput as error:
        raise SourceProblem(Reason.INVALID_NAME, str(error)) from None
    if name.endswith(("._tcp.", "._udp.", "._sctp.", "._tls.")):
        fix = f"add the domain, as in {name}example.com"
        raise SourceProblem(Reason.NO_ZONE, f"{quoted(host)} is in no zone; {fix}")
    if name[-2].isdigit() and parse_ip(name[:-1]):
        fix = "write a name here, and give addresses as targets"
        raise SourceProblem(Reason.INVALID_NAME, f"{quoted(host)} is an address; {fix}")
    return name
