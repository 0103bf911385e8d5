"""Providers on libraries whose internals have changed: each still works, or names the cure."""

import sys

import botocore.session
import pytest
from botocore.hooks import HierarchicalEmitter
from botocore.loaders import Loader

from protodns.model.errors import ProtodnsError
from protodns.providers.coredns import CoreDnsSettings
from protodns.providers.errors import Conflict, Denied, Unavailable
from protodns.providers.factory import build_provider
from protodns.providers.route53 import session
from tests.contract.backends.clouddns import CloudDnsBackend
from tests.contract.protodns_contract.client import Client, plain, rrset
from tests.contract.route53_kit import ZONE, Route53Case, create, delete, marked, named, record

ROLE = "arn:aws:iam::111122223333:role/dns"


class TestBotocore(Route53Case):
    def writes_and_reads(self, **settings):
        provider = self.connect(**settings)
        assert (provider.zones(), provider.partition) == ([ZONE], "aws")
        balancer = record("lb", "CNAME", "web-1.us-east-1.elb.amazonaws.com.")
        changes = [
            marked("www"),
            create(record("*", "TXT", '"<a> & \\"b\\" \\200"', '"c"')),
            create(*provider.alias_for(ZONE, balancer, elb_only=False)),
        ]
        written = {found for change in changes for found in change.new}
        names = {found.name for found in written}
        provider.apply(ZONE, changes)
        assert self.hosted.values(named("www"), "A") == ["192.0.2.1"]
        assert set(provider.read_names(ZONE, names)) == written
        with pytest.raises(Conflict) as caught:
            provider.apply(ZONE, [marked("www"), marked("new")])
        assert caught.value.names == {named("www"), named("_protodns.www")}
        provider.apply(ZONE, [delete(*change.new) for change in changes])
        assert provider.read_names(ZONE, names) == []
        assert self.aws.counts["ChangeResourceRecordSets"] == 3

    @pytest.fixture
    def change_event(self, monkeypatch):
        """Handlers of an event get other arguments, or with None are never called."""
        register = HierarchicalEmitter.register

        def change(event, arguments):
            def changed(emitter, name, handler, *args, **kwargs):
                if not name.startswith(f"{event}.route-53"):
                    register(emitter, name, handler, *args, **kwargs)
                elif arguments is not None:
                    register(emitter, name, lambda **_: handler(**arguments))

            monkeypatch.setattr(HierarchicalEmitter, "register", changed)

        return change

    def test_as_installed_it_takes_every_shortcut(self, caplog):
        caplog.set_level("DEBUG", "protodns.providers.route53")
        self.writes_and_reads()
        assert not caplog.records

    @pytest.mark.parametrize("event", ["before-call", "before-parse"])
    @pytest.mark.parametrize("arguments", [None, {}, {"params": (), "response_dict": ()}])
    def test_a_hook_has_no_effect(self, change_event, event, arguments):
        change_event(event, arguments)
        self.writes_and_reads()

    def test_no_response_is_passed_on(self, change_event):
        change_event("after-call", None)
        with pytest.raises(Unavailable, match="install the botocore of"):
            self.connect().read_zone(ZONE)

    def test_the_loader_classes_are_gone(self, monkeypatch):
        monkeypatch.delitem(sys.modules, "protodns.providers.route53.loader", raising=False)
        monkeypatch.setitem(sys.modules, "botocore.loaders", None)
        self.writes_and_reads()

    def test_the_loader_lists_services_another_way(self, monkeypatch):
        load = Loader.load_service_model

        def load_listed(loader, service_name, type_name, api_version=None):
            list(loader.list_available_services(type_name)).index(service_name)
            return load(loader, service_name, type_name, api_version)

        monkeypatch.setattr(Loader, "load_service_model", load_listed)
        self.aws.roles[ROLE] = ""
        self.writes_and_reads(role_arn=ROLE)

    def test_the_data_files_have_another_form(self, monkeypatch):
        monkeypatch.setattr("protodns.providers.route53.loader._Endpoints", list)
        self.writes_and_reads()

    def test_the_pool_classes_are_gone(self, monkeypatch, caplog):
        monkeypatch.setitem(sys.modules, "botocore.awsrequest", None)
        monkeypatch.setattr(session, "_enforce_deadlines", session._enforce_deadlines.__wrapped__)
        self.writes_and_reads()
        assert "timeouts cover each read" in caplog.text

    @pytest.mark.parametrize("change", ["no class", "ignored"])
    def test_nothing_is_written_without_the_role(self, monkeypatch, change):
        if change == "no class":
            monkeypatch.delattr("botocore.credentials.DeferredRefreshableCredentials")
        else:
            monkeypatch.setattr(botocore.session.Session, "register_component", lambda *_: None)
        self.aws.roles[ROLE] = ""
        with pytest.raises(Denied, match="set role_arn in an AWS profile"):
            self.connect(role_arn=ROLE).apply(ZONE, [marked("www")])
        assert not self.aws.log


def no_such_attribute(*_):
    raise AttributeError


@pytest.mark.parametrize(
    ("target", "replacement", "falls_back"),
    [
        ("google.cloud.dns.Client.__init__", lambda self, project, credentials: None, True),
        ("google.cloud.dns.Client.__init__", lambda self, **options: None, True),
        ("google.cloud.dns._http.Connection.api_request", lambda self, request: None, True),
        ("protodns.net.deadline._timed_pool", no_such_attribute, False),
    ],
    ids=["no _http", "no _connection", "other arguments", "other pools"],
)
def test_cloud_dns_still_works(monkeypatch, tmp_path, caplog, target, replacement, falls_back):
    caplog.set_level("DEBUG", "protodns.providers.clouddns")
    monkeypatch.setattr(target, replacement)
    with CloudDnsBackend(tmp_path) as backend:
        client = Client(backend)
        written = rrset(f"app.{client.zone.name}", "A", "10.0.0.1")
        client.apply(create(written))
        assert backend.answer(written.name, "A") == ["10.0.0.1"]
        assert plain(client.provider.read_names(client.zone, [written.name])) == plain([written])
        with pytest.raises(Conflict) as caught:
            client.apply(create(written))
        assert caught.value.names == {written.name}
        client.apply(delete(written))
        assert backend.answer(written.name, "A") == []
    assert ("without the SDK's connection" in caplog.text) == falls_back


def test_a_pyetcd_without_the_generated_classes_is_named(monkeypatch):
    for module in ("provider", "edits", "etcd"):
        monkeypatch.delitem(sys.modules, f"protodns.providers.coredns.{module}", raising=False)
    monkeypatch.delattr("pyetcd.etcdrpc.KVStub")
    with pytest.raises(ProtodnsError, match=r"'KVStub'.*install the versions of requirements"):
        build_provider(CoreDnsSettings(endpoints=("http://127.0.0.1:1",)))
