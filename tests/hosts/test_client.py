"""The other tests rely on the client's silence, so it must speak up when an answer is wrong."""

import pytest

from tests.hosts.client import LAG, Client
from tests.lab import eventually, holds_for
from tests.lab.plane import API, A, B


def test_the_client_notices_a_dead_address_and_an_empty_answer(lab):
    bind = lab.bind(["example.com"])
    lab.fake_api_server(A, port=6443)
    bind.set(API, "A", A)
    with Client(bind, [A, B]) as client:
        holds_for(lambda: bind.dig(API), [A], seconds=LAG + 3)
        client.verify()
        for answer in ([A, B], [], [A]):
            bind.set(API, "A", *answer)
            eventually(lambda: client.history[-1], answer)

        with pytest.raises(AssertionError, match=f"{B} was added dead.*was empty"):
            client.verify()
