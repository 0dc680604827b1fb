"""Async calls: many are in flight at once, in threads of their own, and a cancelled one leaves no answer."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest
from servers import until

from safla import awaiting
from safla.graph import build_graph
from safla.models.protocol import Unavailable
from safla.testing import ScriptedModel, word_embeddings

PATIENCE = 60
REQUEST = ContextVar("request")


class NoPool(ThreadPoolExecutor):
    def submit(self, *_, **__):
        raise AssertionError("The host's pool was used.")


def run(main):
    async def with_no_pool():
        asyncio.get_running_loop().set_default_executor(NoPool())
        return await main()

    return asyncio.run(with_no_pool())


def replying_together(count):
    """No reply comes until that many calls are in flight. Each is its caller's context variable."""
    everyone = threading.Barrier(count, timeout=PATIENCE)

    def reply(_):
        everyone.wait()
        return REQUEST.get()

    return ScriptedModel(reply)


class Pause:
    """Stops a call in its thread, so that it can be cancelled there."""

    def __init__(self, then):
        self.reached, self.over = threading.Event(), threading.Event()
        self._then = then

    def __call__(self, given):
        self.reached.set()
        assert self.over.wait(PATIENCE)
        return self._then(given)

    def cancel(self, call):
        async def main():
            task = asyncio.ensure_future(call)
            while not self.reached.is_set() and not task.done():
                await asyncio.sleep(0.005)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

        run(main)
        self.over.set()
        awaiting.wait_for_cancelled_calls(PATIENCE)


@pytest.fixture
def kinds(sql):
    return lambda: [kind for (kind,) in sql("SELECT kind FROM safla_entries ORDER BY id")]


async def by_aask(agent, task):
    return (await agent.aask(task)).text


async def by_astream(agent, task):
    return "".join([piece async for piece in agent.astream(task)])


async def by_graph(agent, task):
    return (await build_graph().ainvoke({"task": task}, context=agent))["view"]["answer"]


def assert_in_flight_together(make, ask, count):
    agent = make(model=replying_together(count))

    async def one(number):
        REQUEST.set(f"caller {number}")
        return await ask(agent, f"task {number}")

    assert run(lambda: asyncio.gather(*map(one, range(count)))) == [f"caller {number}" for number in range(count)]
    assert len(agent.answers(limit=count + 1)) == count


@pytest.mark.slow
@pytest.mark.both
def test_a_hundred_calls_are_in_flight_at_once(make):
    assert_in_flight_together(make, by_aask, 100)


@pytest.mark.parametrize("ask", [by_aask, by_astream, by_graph])
def test_each_call_has_its_callers_variables_and_no_thread_of_the_hosts(make, ask):
    assert_in_flight_together(make, ask, 3)


def test_advice_and_feedback_take_no_thread_of_the_hosts(make):
    agent = make()

    async def main():
        return await agent.afeedback((await agent.aadvise("lost card")).id, 1)

    assert run(main).score == 1


def test_a_call_over_the_limit_waits_its_turn_and_leaves_nothing_if_it_is_cancelled(make, monkeypatch):
    monkeypatch.setattr(awaiting, "_pool", ThreadPoolExecutor(1))
    pause = Pause(lambda _: "cards")
    scripted = ScriptedModel(pause)
    agent = make(model=scripted)

    async def main():
        first, second, third = [asyncio.ensure_future(agent.aask(task)) for task in ("first", "second", "third")]
        await asyncio.sleep(0)
        second.cancel()
        await asyncio.wait([second])
        pause.over.set()
        await asyncio.gather(first, third)

    run(main)
    assert [request.task for request in scripted.requests] == ["first", "third"]
    assert agent.forget(containing="second").cases == []


@pytest.mark.both(slow=True)
@pytest.mark.parametrize("reply", ["cards", Unavailable("busy", retry_after=0)])
def test_a_call_that_is_cancelled_at_the_model_is_paid_for_and_has_no_retry_and_no_answer(make, kinds, reply):
    pause = Pause(lambda request: reply if request.task == "lost card" else "loans")
    agent = make(model=ScriptedModel(pause))
    pause.cancel(agent.aask("lost card"))
    assert kinds() == ["claim", "observation", "call", "usage"]
    assert agent.answers() == []
    assert agent.feedback(agent.ask("loan rates").id, 1).score == 1
    assert len(agent.forget(containing="lost card").cases) == 1


@pytest.mark.parametrize("method", ["aask", "aadvise"])
def test_a_call_that_is_cancelled_early_asks_no_model(make, kinds, method):
    pause = Pause(word_embeddings)
    agent = make(model=ScriptedModel("cards"), embeddings=pause)
    pause.cancel(getattr(agent, method)("lost card"))
    assert kinds() == ["claim", "observation"]


def test_feedback_that_is_cancelled_is_whole_and_counts_once(make, kinds):
    pause = Pause(lambda _: {"critique": "It was about a card.", "lesson": "Cards go to cards."})
    agent = make(model=ScriptedModel("loans"), reflector=ScriptedModel(pause))
    answer = agent.ask("lost card")
    pause.cancel(agent.afeedback(answer.id, 0, note="It is about a card."))
    assert [lesson.text for lesson in agent.lessons()] == ["Cards go to cards."]
    assert agent.feedback(answer.id, 0, note="It is about a card.").duplicate


def test_closing_waits_for_what_a_cancelled_call_spent(make, kinds, monkeypatch):
    monkeypatch.setattr("safla.agent.GRACE_SECONDS", PATIENCE)
    pause = Pause(lambda _: "cards")
    agent = make(model=ScriptedModel(pause))

    async def main():
        task = asyncio.ensure_future(agent.aask("lost card"))
        await asyncio.sleep(0)
        until(pause.reached.is_set)
        task.cancel()
        await asyncio.wait([task])

    run(main)
    threading.Timer(0.1, pause.over.set).start()
    agent.close()
    assert kinds()[-1] == "usage"
