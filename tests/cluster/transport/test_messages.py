import asyncio
import pickle
from pathlib import Path

import pytest

from mr_dag.cluster.transport import serialization
from mr_dag.cluster.transport.ordered_channel import Inbox, Outbox
from mr_dag.protocol import dask_keys
from mr_dag.protocol.reports import Success


def test_a_message_keeps_any_text_and_any_integer():
    report = Success(counters={"a\udcff": 2**70, "b": 0.5})
    assert serialization.decode(serialization.encode(report)) == report


@pytest.mark.parametrize("stranger", [Path("a"), serialization.encode])
def test_a_message_holds_no_code(stranger):
    with pytest.raises(pickle.UnpicklingError, match="cannot hold"):
        serialization.decode(serialization.encode([stranger]))


def test_messages_arrive_once_and_in_order_when_receipts_are_lost(monkeypatch):
    monkeypatch.setattr("mr_dag.cluster.transport.ordered_channel._RETRY_SECONDS", 0)
    received, inbox, calls = [], Inbox(), []

    async def deliver(first, messages):
        calls.append(first)
        if len(calls) % 3 != 1:
            received.extend(inbox.fresh(first, messages))
        if len(calls) % 3:
            raise OSError("the connection broke")

    async def send():
        outbox = Outbox(deliver)
        for number in range(52):
            outbox.put(number)
            if number % 7 == 0:
                outbox.piggyback(
                    inbox.received
                )  # This answer is lost, so the question comes again.
                await asyncio.sleep(0)
                received.extend(inbox.fresh(*outbox.piggyback(inbox.received)))
            await asyncio.sleep(0)
        while outbox.holds(int):
            await asyncio.sleep(0)
        outbox.close()

    asyncio.run(send())
    assert received == list(range(52))


@pytest.mark.parametrize("key", ["a", ("a", 1), ("a", ("b", 2.5))])
def test_a_dask_key_survives_as_an_input_name(key):
    assert dask_keys.key_of(dask_keys.name_of(key)) == key
