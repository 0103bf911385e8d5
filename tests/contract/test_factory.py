"""What the factory says of a provider that it cannot build."""

import sys

import pytest
from msgspec.structs import replace

from protodns.model.errors import ProtodnsError
from protodns.providers.clouddns import CloudDnsSettings
from protodns.providers.coredns import CoreDnsSettings
from protodns.providers.factory import build_provider
from protodns.providers.zonefile import ZoneFileSettings


@pytest.mark.parametrize(
    ("declared", "library", "extra"),
    [(CoreDnsSettings, "grpc", "etcd"), (CloudDnsSettings, "requests", "google")],
)
def test_a_missing_extra_is_named_with_its_command(monkeypatch, declared, library, extra):
    for module in [name for name in sys.modules if name.startswith(f"{declared.__module__}.")]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ProtodnsError) as caught:
        build_provider(declared())
    assert f"needs protodns[{extra}] ({library} is missing)" in str(caught.value)
    assert f"pip install '.[{extra}]'" in str(caught.value)


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ({"implementation": "absent:X", "extra": "mine[sdk]"}, r"run: pip install 'mine\[sdk\]'"),
        ({"implementation": "absent:X"}, "does not load .*an installed `module:Class`"),
        ({"implementation": "json:JSONDecoder"}, "must be a subclass of Provider"),
        (
            {"capabilities": replace(ZoneFileSettings.capabilities, compare_and_swap=False)},
            "the capabilities that its settings declare; tell the author of the mine provider",
        ),
    ],
)
def test_a_wrong_declaration_is_explained(tmp_path, declaration, message):
    declared = type("Mine", (ZoneFileSettings,), declaration, frozen=True, kw_only=True, tag="mine")
    with pytest.raises(ProtodnsError, match=message):
        build_provider(declared(directory=str(tmp_path)))
