import asyncio

from distributed.core import Server
from distributed.core import rpc as connect

from mr_dag.cluster.transport import rpc


def test_a_handler_that_has_served_a_call_can_be_replaced_and_removed():
    async def collect_replies():
        async with Server({}) as server:
            await server.listen("tcp://127.0.0.1:0")
            async with connect(server.address) as peer:
                replies = []
                for function in (lambda: "first", lambda: "second", None):
                    rpc.set_handler(server, "probe", function)
                    replies.append(await peer.probe())
                return replies

    assert asyncio.run(collect_replies()) == ["first", "second", None]
