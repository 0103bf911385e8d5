from tests.contract.protodns_contract.fixtures import *  # noqa: F403

# test_contract.py runs its cases.
collect_ignore = ["protodns_contract"]
