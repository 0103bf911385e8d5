"""A controller on Azure's public and private twin zones."""

from tests.e2e.controller_kit import ZONE
from tests.e2e.test_split_horizon import check_views, start
from tests.standins.azure import AzureStandIn


def test_twin_azure_zones_each_answer_with_their_own_address(lab, kube):
    with AzureStandIn(lab.path("azure")) as azure:
        zones = {"external": azure.add_zone(ZONE), "internal": azure.add_zone(ZONE, private=True)}

        def answer(label, view):
            # A private zone hides its public twin, so each is asked alone.
            return zones[view].answer(f"{label}.{ZONE}", "A")

        def public_zone():
            with azure.lock:
                return list(zones["external"].sets.values())

        start(lab, kube, azure.config(), env=azure.environment())
        check_views(kube, answer, public_zone)
