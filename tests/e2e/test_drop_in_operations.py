"""The drop-ins as their users watch them: alerts, logs, the provider's bill, and `kubectl exec`."""

import json
import time
from contextlib import suppress

import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.test_external_dns import CHART_RULES, HOSTNAME, KOPS_RULES, answers, aws
from tests.integration.test_monitoring import promtool
from tests.lab import eventually, free_port
from tests.lab.objects import service
from tests.standins.webhook import WebhookStandIn

__all__ = ["aws"]
FLAGS = ["--provider=aws", "--source=service", "--policy=sync", "--txt-owner-id=blue"]
LAST_SYNC = "external_dns_controller_last_sync_timestamp_seconds"
# A command takes this for a sign that it runs in a pod. No client uses it beside a kubeconfig.
IN_POD = {"KUBERNETES_SERVICE_HOST": "127.0.0.1"}


def named(label, address, key=HOSTNAME):
    return service(label, address, annotations={key: f"{label}.example.com"})


def scrape(port):
    text = urllib3.request("GET", f"http://127.0.0.1:{port}/metrics").data.decode()
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return {" ".join([s.name, *s.labels.values()]): s.value for s in samples}


def wait_for_sync(port):
    def has_synced():
        with suppress(urllib3.exceptions.HTTPError):
            return scrape(port)[LAST_SYNC] > 0

    eventually(has_synced, timeout=90)


def check_alert(lab, port, *, fires):
    """Prometheus's own verdict on the usual alert, with seconds for its minutes."""
    start = time.time()
    first = scrape(port)[LAST_SYNC]
    eventually(lambda: scrape(port) and time.time() > start + 3)
    last, rules, tests = scrape(port)[LAST_SYNC], lab.path("rules"), lab.path("tests")
    rule = {"alert": "Stale", "expr": f"time() - {LAST_SYNC} > 2"}
    rules.write_text(yaml.safe_dump({"groups": [{"name": "users", "rules": [rule]}]}))
    # promtool's clock starts at 0.
    values = f"{first - start:.3f} _ _ {last - start:.3f}"
    verdict = {"eval_time": "3s", "alertname": "Stale", "exp_alerts": [{}] * fires}
    case = {"interval": "1s", "input_series": [{"series": LAST_SYNC, "values": values}]}
    document = {"rule_files": [str(rules)], "evaluation_interval": "1s"}
    tests.write_text(yaml.safe_dump(document | {"tests": [case | {"alert_rule_test": [verdict]}]}))
    promtool("test", "rules", tests)


def test_a_denied_name_fires_the_alert_and_fails_a_single_pass(lab, aws, kube):
    aws.zone.put("theirs.example.com.", "A", 60, ["192.0.2.9"])
    marker = '"heritage=external-dns,external-dns/owner=green"'
    aws.zone.put("a-theirs.example.com.", "TXT", 60, [marker])
    kube.apply(named("web", "192.0.2.1"), named("theirs", "192.0.2.3"))
    port, env = free_port(), aws.env() | {"PROTODNS_REPLACES": "0.21"}
    flags = [*FLAGS, "--kubeconfig", kube.kubeconfig(), "--interval=1s"]
    watched = [f"--metrics-address=127.0.0.1:{port}", "--log-format=json", "--log-level=error"]
    process = lab.daemon(*flags, *watched, command="external-dns", env=env)
    wait_for_sync(port)
    check_alert(lab, port, fires=False)
    expected = {
        "source_endpoints_total": 2,
        "registry_endpoints_total": 3,  # With the NS set of the zone.
        "registry_records a": 2,
        "controller_verified_a_records": 2,
        "registry_errors_total": 0,
        "source_errors_total": 0,
        "registry_skipped_records_owner_mismatch_per_sync example.com green blue a": 1,
    }
    found = scrape(port)
    assert {name: found[f"external_dns_{name}"] for name in expected} == expected
    assert found["external_dns_controller_no_op_runs_total"] > 0

    aws.denied_names.add("denied.example.com.")
    kube.apply(named("denied", "192.0.2.2"))
    eventually(lambda: scrape(port)["external_dns_registry_errors_total"] > 0)
    check_alert(lab, port, fires=True)
    assert scrape(port)["external_dns_controller_consecutive_soft_errors"] > 1
    lines = [json.loads(line) for line in process.output.splitlines()]
    assert {line["level"] for line in lines} == {"error"}
    assert "denied.example.com" in lines[0]["msg"]
    once = lab.run(*flags, "--once", command="external-dns", env=env)
    assert (once.returncode, "level=error msg=" in once.stderr) == (1, True)

    kube.delete("Service", "denied")
    eventually(lambda: time.time() - scrape(port)[LAST_SYNC] < 1)


def test_held_changes_fire_the_alert_and_the_logs_advice_works_in_the_pod(lab, aws, kube):
    kube.apply(named("web", "192.0.2.1"), *(named(f"n{i}", "192.0.2.2") for i in range(11)))
    account, port = kube.as_account("external-dns", rules=CHART_RULES), free_port()
    flags, env = [*FLAGS, "--kubeconfig", account.kubeconfig()], aws.env() | IN_POD
    assert lab.run(*flags, "--once", command="external-dns", env=env).returncode == 0
    for i in range(11):
        kube.delete("Service", f"n{i}")
    aws.zone.put("old.example.com.", "A", 60, ["192.0.2.9"])
    kube.apply(named("old", "192.0.2.3"))
    assert lab.run(*flags, "--once", command="external-dns", env=env).returncode == 1

    flags += [f"--metrics-address=127.0.0.1:{port}", "--interval=2s"]
    process = lab.daemon(*flags, command="external-dns", env=env)
    process.wait_for_output("'protodns release'", timeout=90)
    check_alert(lab, port, fires=True)
    plan = lab.run("plan", env=env)
    assert (plan.returncode, "11 held" in plan.stdout) == (2, True)
    assert "web.example.com" in lab.run("status", env=env).stdout
    assert "[Held]" in lab.run("explain", "n0.example.com", env=env).stdout
    assert lab.run("adopt", "old.example.com", "--yes", env=env).returncode == 0
    assert lab.run("release", "--yes", env=env).returncode == 0
    assert (answers(aws, "old")(), answers(aws, "n0")()) == (["192.0.2.3"], [])
    eventually(lambda: time.time() - scrape(port)[LAST_SYNC] < 1)


def test_commands_in_dns_controllers_pod_have_its_owner_and_its_answers(lab, aws, kube):
    key = "dns.alpha.kubernetes.io/external"
    # By protodns's own rules a wildcard needs a claim on the name that it hangs from.
    wild = service("wild", "192.0.2.2", namespace="b", annotations={key: "*.web.example.com"})
    kube.apply(named("web", "192.0.2.1", key), wild)
    account = kube.as_account("dns-controller", "kube-system", rules=KOPS_RULES)
    env = aws.env() | IN_POD
    lab.daemon("--kubeconfig", account.kubeconfig(), command="dns-controller", env=env)
    eventually(answers(aws, "any.web"), ["192.0.2.2"], timeout=60)
    eventually(answers(aws, "web"), ["192.0.2.1"])
    plan = lab.run("plan", env=env)
    assert (plan.returncode, plan.stdout.strip()) == (0, "Up to date.")
    assert "web.example.com" in lab.run("status", env=env).stdout


def test_noop_on_a_webhook_without_txt_which_is_left_in_peace_by_the_cache_flags(lab, kube):
    notes = {HOSTNAME: "web.example.com", HOSTNAME.replace("hostname", "webhook-note"): "x"}
    kube.apply(service("web", "192.0.2.1", annotations=notes), named("old", "192.0.2.2"))
    with WebhookStandIn(include=["example.com"]) as webhook:
        webhook.listed_types, port = {"A", "AAAA", "CNAME"}, free_port()
        webhook.put("printer.example.com", "A", 300, ["192.0.2.9"])
        flags = ["--provider=webhook", f"--webhook-provider-url={webhook.url}", "--registry=noop"]
        flags += ["--source=service", "--policy=sync", "--kubeconfig", kube.kubeconfig()]
        assert lab.run(*flags, "--once", command="external-dns").returncode == 0
        kube.delete("Service", "old")

        flags += ["--interval=1s", "--txt-cache-interval=1h", f"--metrics-address=127.0.0.1:{port}"]
        lab.daemon(*flags, command="external-dns")
        wait_for_sync(port)
        requests, start = len(webhook.requests), time.time()
        eventually(lambda: time.time() > start + 3)
        assert len(webhook.requests) == requests
        kube.delete("Service", "web")
        eventually(lambda: webhook.answer("web.example.com.", "A"), [])
        assert scrape(port)["external_dns_webhook_provider_applychanges_requests_total"] == 1
        assert {key[:2] for key in webhook.endpoints} == {
            ("old.example.com", "A"),
            ("printer.example.com", "A"),
        }


def test_events_have_external_dnss_reasons_and_need_only_its_rbac(lab, aws, kube):
    kube.apply(named("web", "192.0.2.1"), named("denied", "192.0.2.2"))
    aws.denied_names.add("denied.example.com.")
    rule = {"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create"]}
    account = kube.as_account("external-dns", rules=[*CHART_RULES, rule])
    env = aws.env() | {"PROTODNS_REPLACES": "0.21"}

    def reasons_after(emitted):
        flags = [*FLAGS, "--once", "--kubeconfig", account.kubeconfig(), f"--events-emit={emitted}"]
        lab.run(*flags, command="external-dns", env=env)
        ours = [one for one in kube.list("Event") if one["reportingComponent"] == "external-dns"]
        return {(one["involvedObject"]["name"], one["reason"]) for one in ours}

    assert reasons_after("RecordReady") == {("web", "RecordReady")}
    assert reasons_after("RecordError") == {("web", "RecordReady"), ("denied", "RecordError")}
