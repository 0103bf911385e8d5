"""Why a published name stays although no object asks for it now."""

from collections.abc import Mapping

from msgspec import Struct

from protodns.config.controller import ControllerSettings
from protodns.engine.tokens import NAMELESS_TOKEN, token_dialect, token_kind
from protodns.model.problems import Reason
from protodns.model.wants import SOURCE_OF_KIND

RELEASE_HINT = "review it with 'protodns plan' and let it go with 'protodns release'"


class Doubt(Struct, frozen=True):
    reason: Reason
    # Follows "because".
    cause: str
    # The object in doubt, if it is known.
    source: str = ""

    @property
    def needs_release(self) -> bool:
        """It ends by an operator's word, not by itself."""
        return self.reason is Reason.HELD


def doubt_about_source(
    token: str, controller: ControllerSettings, unavailable: Mapping[str, str]
) -> Doubt | None:
    """The doubt that covers all objects of a token's kind or dialect."""
    if token == NAMELESS_TOKEN:
        return Doubt(Reason.HELD, "its external-dns marker names no object, so any may mean it")
    kind, dialect = token_kind(token), token_dialect(token)
    if not kind or not dialect:
        return Doubt(Reason.HELD, "it came from a kind of object that this release does not read")
    if SOURCE_OF_KIND[kind] not in controller.sources:
        return Doubt(
            Reason.HELD,
            f"it came from the source '{SOURCE_OF_KIND[kind]}', which controller.sources lacks",
        )
    by_prefix = dialect == "external-dns" and controller.annotation_prefixes
    if dialect != "spec" and dialect not in controller.annotations and not by_prefix:
        return Doubt(
            Reason.HELD, f"it came from {dialect} annotations, which controller.annotations lacks"
        )
    if kind in unavailable:
        return Doubt(Reason.SOURCE_UNAVAILABLE, f"{kind} objects cannot be read")
    return None
