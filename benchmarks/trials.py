"""How often lessons of known worth are accepted, in scripted worlds run through the real graph.

python benchmarks/trials.py [--only NAME ...] [--scale 1.0]
"""

import argparse
import heapq
import itertools
import random
import statistics
from collections import Counter
from typing import Any, NamedTuple

from common import fresh, run, share, table

from safla import Agent, Environment, Observation, Outcome
from safla.testing import ScriptedModel, word_embeddings

EFFECTS = {"useless": 0.0, "harmful": -0.1, "helpful": 0.3}
AT_ONCE = {"useless": 30, "harmful": 4, "helpful": 1}
EPISODES = {"steady": 3000, "drift": 3500, "multi-step": 2000, "late": 3500, "fifth": 10_000}
CLASSIC_EPISODES = 500
NEW = ("proposed", "taught by a person")


class DueFeedback(NamedTuple):
    episode: int
    answer_id: str
    reward: float


class World(Environment):
    """An answer is right with a base chance plus the effects of the lessons in its prompt."""

    repeatable = True

    def __init__(self, name: str, episodes: int, *, classic: bool = False, seed: int = 0) -> None:
        self.name = name
        self.size = episodes
        self.classic = classic
        self.rng = random.Random(seed)
        self.effects = dict(EFFECTS)
        self.judged = Counter[str]()
        self.accepted = Counter[str]()
        self.agent: Agent
        self._numbers = itertools.count()
        self._counted: set[str] = set()
        self._episode = 0

    def settings(self) -> dict[str, Any]:
        learning = {"cases": False, "replay": False, "max_trials": 40, "lesson_tokens": 5000, "max_cases": 200}
        return {
            "model": ScriptedModel(self._reply, record=False),
            "embeddings": word_embeddings,
            "learning": learning | {"evidence": "step" if self.classic else "trial"},
            "budget": {"max_model_calls": 10**9},
        }

    def start(self, episode: int) -> Observation:
        self._episode = episode
        if episode % (5 if self.classic else 20) == 0:
            self._tend()
        return Observation(f"task {self.rng.randrange(50)}", state=1)

    def step(self, observation: Observation, action: Any) -> Outcome:
        if self.name == "multi-step" and observation.state < 3:
            return Outcome(done=False, next=Observation(observation.text, observation.state + 1))
        return Outcome(float(self.rng.random() < self._base_chance() + float(action)))

    def play(self) -> None:
        with fresh(**self.settings()) as self.agent:
            if self.name == "multi-step":
                run(self.agent, self)
            else:
                self._serve()
            self._tend()

    def _base_chance(self) -> float:
        if self.name != "drift":
            return 0.55
        is_easy_stretch = self._episode // 700 % 2 == 0
        return 0.7 if is_easy_stretch else 0.4

    def _serve(self) -> None:
        due: list[DueFeedback] = []
        for episode in range(self.size or 0):
            observation = self.start(episode)
            answer = self.agent.ask(observation.text)
            reward = self.step(observation, answer.text).reward or 0.0
            if self.name != "fifth" or self.rng.random() < 0.2:
                delay = self._delay(reward, len(answer.lessons))
                heapq.heappush(due, DueFeedback(episode + delay, answer.id, reward))
            while due and due[0].episode <= episode:
                feedback = heapq.heappop(due)
                self.agent.feedback(feedback.answer_id, feedback.reward)

    def _delay(self, reward: float, lessons_shown: int) -> int:
        """The worst case: bad news is slower than good, and slower still where more lessons were shown."""
        if self.name != "late":
            return 0
        return self.rng.randrange(20 if reward else 60 + 4 * lessons_shown)

    def _reply(self, request: Any) -> Any:
        if request.role == "policy":
            return f"{sum(effect * request.prompt.count(f'- {kind}_') for kind, effect in self.effects.items()):.2f}"
        if not self.classic:
            # A model's lesson gets no live draws on served traffic until it is approved, so `_tend` teaches them all.
            return {"critique": "Scripted.", "lesson": None}
        return {"critique": "Scripted.", "lesson": f"{self.rng.choice(list(EFFECTS))}_{next(self._numbers)}"}

    def _tend(self) -> None:
        """Count the verdicts, and put new lessons on trial in place of those that have one."""
        running = self._count_verdicts()
        if self.classic:
            return
        for kind, count in AT_ONCE.items():
            for _ in range(count - running[kind]):
                self.agent.teach(f"{kind}_{next(self._numbers)}", trial=True)

    def _count_verdicts(self) -> Counter[str]:
        """An accepted lesson is cleared away. Returns how many of each kind have no verdict yet."""
        running = Counter[str]()
        for lesson in self.agent.lessons():
            kind = lesson.text.partition("_")[0]
            if lesson.id in self._counted:
                continue
            if lesson.status == "provisional" or (lesson.status == "trial" and lesson.reason in NEW):
                running[kind] += 1
                continue
            self._counted.add(lesson.id)
            self.judged[kind] += 1
            if lesson.status != "retired":
                self.accepted[kind] += 1
                self.agent.policy().retire(lesson.id)
        return running


def error_rates(name: str, scale: float) -> list[list[str]]:
    rows = []
    for rule, episodes in (("trial", EPISODES[name]), ("classic", CLASSIC_EPISODES)):
        world = World(name, int(episodes * scale), classic=rule == "classic")
        world.play()
        rows.append([name, rule, *(share(world.accepted[kind], world.judged[kind]) for kind in EFFECTS)])
    return rows


def tasks_until_retired(seed: int) -> int | None:
    """A lesson worth +0.2 is accepted, serves 200 tasks, and then turns to −0.3. None if it was never accepted."""
    world = World("steady", 0, seed=seed)
    world.effects["helpful"] = 0.2
    settings = world.settings()
    settings["reflector"] = ScriptedModel([{"critique": "Scripted.", "lesson": None}], name="silent", record=False)
    with fresh(seed=seed, **settings) as agent:

        def serve() -> str:
            answer = agent.ask(f"task {world.rng.randrange(50)}")
            agent.feedback(answer.id, float(world.rng.random() < 0.55 + float(answer.text)))
            return agent.lessons()[0].status

        agent.teach("helpful_0", trial=True)
        status = serve()
        while status == "trial":
            status = serve()
        if status != "active":
            return None
        for _ in range(200):
            serve()
        world.effects["helpful"] = -0.3
        return next(count for count in itertools.count(1) if serve() == "retired" or count == 3000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=[*EPISODES, "turning"], default=[*EPISODES, "turning"])
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of episodes")
    options = parser.parse_args()
    rows = (row for name in options.only if name in EPISODES for row in error_rates(name, options.scale))
    table(["World", "Rule", "Useless accepted", "Harmful (−0.1) accepted", "Helpful (+0.3) accepted"], rows)
    if "turning" in options.only:
        counts = sorted(filter(None, map(tasks_until_retired, range(max(int(11 * options.scale), 1)))))
        print(f"\nTasks until a lesson that turned harmful is retired: median {statistics.median(counts)} of {counts}")


if __name__ == "__main__":
    main()
