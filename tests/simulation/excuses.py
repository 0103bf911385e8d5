"""Every case in which a judge lets pass what it otherwise forbids. docs/dev/simulation.md says why.

The condition of each is a fact of the simulated world. None asks the product.
"""

from enum import Enum

# Those that the running seed has needed.
used = set()


class Excuse(Enum):
    RETIRED_NAME = "a retired name outlasts a lost roster"
    FORGOTTEN_HOST = "a replaced host returns after a lost roster"
    HOST_WITHOUT_SLOT = "an API server that never had a slot stays in"
    UNTIED_ADDRESS = "agents alone keep a public address that none of them published"
    OLD_PROBE = "a writer acts on a probe that is no longer true"
    UNDONE_EDIT = "an address that an outsider removed is put back unprobed"
    REUSED_EPOCH = "a host inherits a verdict after a lost roster"
    RAISED_GENERATION = "the operator raises the generation after a lost roster"
    RECLAIM = "the operator runs --reclaim"
    SILENT_CLUSTER = "a cluster that could not answer loses a name"
    LATE_QUESTION = "a question that arrives late leaves half the time to answer"
    EARLIER_LOSS = "a lost address goes with one that its name lost earlier"
    UNSEEN_WRITE = "a write harms a name that is newer than its writer's listing"
    UNLISTED_ZONE = "a loop closes through a zone that its writer has yet to list"
    LOOP_BY_DELETION = "a deletion uncovers a wildcard that loops"
    LATE_LOOP = "a delayed wildcard lands after its target was deleted"
    REFUSED_BY_PROVIDER = "the provider denies a name, or has no room"
    TENANT_FIRST = "a tenant had the name first"
    MASS_DELETION = "names stay after more than ten were found unwanted at once"
    ORPHANED_SET = "a set's creation races with its marker's change"
    REPLACED_SET = "a fixed record that an outsider replaced stays"
    UNHEARD_CLUSTER = "a cluster that could not answer is evicted from a target that serves"
    LAST_ANSWER = "a shared name with no live target keeps a dead one"
    UNKEPT_NAME = "a shared name that only released controllers claim stays as it was"
    UNCHECKED_TARGET = "a live cluster's dead target stays in, as it has no health check"

    def covers(self, condition=True):
        """Ask only about what would otherwise be a violation, so that the counts are true."""
        if condition:
            used.add(self)
        return bool(condition)


_AT_REST = {
    Excuse.RETIRED_NAME,
    Excuse.HOST_WITHOUT_SLOT,
    Excuse.UNTIED_ADDRESS,
    Excuse.REFUSED_BY_PROVIDER,
    Excuse.TENANT_FIRST,
    Excuse.MASS_DELETION,
    Excuse.REPLACED_SET,
    Excuse.LAST_ANSWER,
    Excuse.UNKEPT_NAME,
    Excuse.UNCHECKED_TARGET,
}


def forget_earlier_states():
    """The zones are looked at many times while they settle. Only the last look counts."""
    used.difference_update(_AT_REST)
