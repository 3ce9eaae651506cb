"""What differs under asyncio. The calls themselves are the blocking client's."""

import asyncio
import inspect

import pytest
from execgate import AsyncClient, Client, Output
from test_client import HOLD, is_held


@pytest.fixture
def client(world):
    world.policy('mode = "auto"\n')
    return world.client(AsyncClient)


def test_both_clients_offer_the_same_calls():
    def calls(kind):
        methods = inspect.getmembers(kind, inspect.isfunction)
        return {name: inspect.signature(call).parameters for name, call in methods if name[0] != "_"}

    assert calls(Client) == calls(AsyncClient)


def test_tasks_run_side_by_side_on_any_loop(client):
    async def meet(folder):
        script = "mkdir -p {0}; touch {0}/{1}; until [ $(ls {0} | wc -l) = 8 ]; do sleep 0.05; done; cat"
        runs = (client.run(script.format(folder, n), stdin=str(n) * 400_000, timeout=60) for n in range(8))
        return [result.stdout for result in await asyncio.gather(*runs)]

    for folder in "ab":
        assert asyncio.run(meet(folder)) == [str(n) * 400_000 for n in range(8)]


def test_cancelling_a_task_or_closing_a_stream_ends_its_command(world, client):
    async def main():
        task = asyncio.create_task(client.run(HOLD))
        await asyncio.to_thread(world.wait_until, lambda: is_held(world))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await asyncio.to_thread(world.wait_until, lambda: not is_held(world))

        async with client, await client.stream(HOLD) as stream:
            assert await anext(stream) == Output("stdout", b"ready\n")
            world.wait_until(lambda: is_held(world))
        assert ((await stream.result()).status, is_held(world)) == ("cancelled", False)
        assert (await client.python("6 * 7")).stdout == "42\n"

    asyncio.run(main())
