"""Takes one property away from a running stand-in. Each function gets its back end."""

import time
from contextlib import nullcontext, suppress

from tests.standins import cloudflare, route53_zone


def _route53_batches(backend, edit):
    apply = backend.zone.apply
    backend.zone.apply = lambda changes, rejected: apply(edit(changes), rejected)


def _unconditional(zone, changes):
    for action, rrset in changes:
        if action == "DELETE":
            zone.remove(rrset.name, rrset.type)
        else:
            zone.put(rrset.name, rrset.type, rrset.ttl, rrset.values)


def _unchanged(changes):
    return {rrset for action, rrset in changes if action == "DELETE"} & {
        rrset for action, rrset in changes if action == "CREATE"
    }


def route53_deletes_whatever_is_there(backend):
    def current(rrset):
        return backend.zone.get(rrset.name, rrset.type) or rrset

    _route53_batches(
        backend, lambda changes: [(a, current(r) if a == "DELETE" else r) for a, r in changes]
    )


def route53_checks_and_writes_apart(backend):
    zone = backend.zone

    def apply(changes, rejected):
        copy = route53_zone.HostedZone(zone.id, zone.name, zone.private)
        for rrset in zone.sets():
            copy.put(rrset.name, rrset.type, rrset.ttl, rrset.values)
        copy.apply(changes, rejected)
        _dawdle(rrset.name for _, rrset in changes)
        _unconditional(zone, changes)

    zone.apply = apply


def _dawdle(names):
    """Keeps the gap between check and write open for a rival."""
    if any(name.startswith("race") for name in names):
        time.sleep(0.25)


def route53_keeps_half_a_batch(backend):
    apply = backend.zone.apply

    def by_name(changes, rejected):
        for name in dict.fromkeys(rrset.name for _, rrset in changes):
            apply([change for change in changes if change[1].name == name], rejected)

    backend.zone.apply = by_name


def route53_ignores_an_unchanged_set(backend):
    _route53_batches(
        backend, lambda changes: [c for c in changes if c[1] not in _unchanged(changes)]
    )


def route53_refuses_an_unchanged_set(backend):
    def edit(changes):
        if _unchanged(changes):
            raise route53_zone.ApiError("InvalidChangeBatch", "[An invalid set of changes]")
        return changes

    _route53_batches(backend, edit)


def _route53_values(backend, edit):
    def stored(rrset):
        return rrset._replace(values=tuple(map(edit, rrset.values)))

    _route53_batches(backend, lambda changes: [(action, stored(r)) for action, r in changes])


def route53_drops_semicolons(backend):
    _route53_values(backend, lambda value: value.replace(";", ""))


def route53_keeps_one_string(backend):
    _route53_values(backend, lambda value: value[:257])


def clouddns_deletes_whatever_is_there(backend):
    change = backend.standin._change

    def lax(zone, body):
        found = (zone.rrsets.get((r["name"], r["type"]), r) for r in body["deletions"])
        return change(zone, body | {"deletions": list(found)})

    backend.standin._change = lax


def cloudflare_gives_a_record_its_old_id(backend):
    batch = backend.standin._batch

    def reusing(zone, body):
        result = batch(zone, body)
        for gone, new in zip(result["deletes"][:1], result["posts"][:1], strict=False):
            zone.records[gone["id"]] = zone.records.pop(new["id"]) | {"id": gone["id"]}
        return result

    backend.standin._batch = reusing


def cloudflare_keeps_half_a_batch(backend):
    batch = backend.standin._batch

    def one_by_one(zone, body):
        result = {"deletes": [], "patches": [], "posts": []}
        for kind in result:
            for entry in body.get(kind, ()):
                result[kind] += batch(zone, {kind: [entry]})[kind]
        return result

    backend.standin._batch = one_by_one


def cloudflare_checks_and_writes_apart(backend):
    standin, batch = backend.standin, backend.standin._batch
    standin.lock = nullcontext()

    def unlocked(zone, body):
        copy = cloudflare.HostedZone(zone.id, zone.name, zone.plan, None, zone.type, zone.records)
        result = batch(copy, body)
        _dawdle(entry["name"] for entry in body.get("patches", []) + body["posts"])
        zone.records = copy.records
        return result

    standin._batch = unlocked


def azure_ignores_etags(backend):
    def current(request):
        kind, name = request.path.split("/")[-2:]
        if request.headers["If-Match"] and (entry := backend.zone.sets.get((name, kind))):
            request.headers.replace_header("If-Match", entry["etag"])

    backend.standin.before_write = current


def azure_checks_and_writes_apart(backend):
    backend.standin.lock, store = nullcontext(), backend.zone.store

    def late(name, kind, properties):
        _dawdle([name])
        return store(name, kind, properties)

    backend.zone.store = late


def azure_keeps_the_etag_of_an_unchanged_set(backend):
    store = backend.zone.store

    def by_content(name, kind, properties):
        before = backend.zone.sets.get((name, kind))
        entry = store(name, kind, properties)
        with suppress(TypeError):
            if before["properties"] == entry["properties"]:
                entry["etag"] = before["etag"]
        return entry

    backend.zone.store = by_content


def webhook_drops_semicolons(backend):
    backend.standin.adjust = lambda e: e | {"targets": [t.replace(";", "") for t in e["targets"]]}


def webhook_keeps_one_string(backend):
    backend.standin.adjust = lambda e: e | {"targets": [target[:257] for target in e["targets"]]}
