"""A lane's state, worked out from the ledger alone. A fork starts from it, and so needs no old checkpoint."""

from dataclasses import dataclass, field

from safla.records.entry import Entry
from safla.records.iterations import ClaimEntry, DecisionEntry, ObservationEntry, ResultEntry
from safla.records.state import EpisodeState, State, StepState
from safla.runtime.open_run import OpenRun


def restored_state(opened: OpenRun, lane_number: int) -> State | None:
    """The state between two iterations. None for a lane that has done nothing."""
    with opened.reading() as now:
        lane = now.progress.lanes[lane_number]
        tick = lane.tick
        given = lane.given
    if tick < 0 and not given.scope and not given.strategy:
        return None
    state: State = {"run_id": opened.run.id, "lane": lane_number, "tick": tick + 1, "stop_reason": "restored"}
    state["watermark"] = opened.journal.cursor
    if given.scope:
        state["scope"] = given.scope
    if given.strategy:
        state["strategy"] = given.strategy
    retracing = _Retracing()
    for entry in opened.journal.ledger.of_run(opened.run, ClaimEntry, ObservationEntry, DecisionEntry, ResultEntry):
        if entry.lane == lane_number and entry.iteration is not None:
            retracing.take(entry)
    return state | retracing.state


@dataclass
class _Retracing:
    """Follows one lane's entries, and keeps the state that its latest result left."""

    state: State = field(default_factory=lambda: State())
    episode: EpisodeState = field(default_factory=lambda: EpisodeState())
    step: StepState = field(default_factory=lambda: StepState())

    def take(self, entry: Entry) -> None:
        match entry:
            case ClaimEntry():
                self.step = {"claim": entry.id, "iteration": entry.iteration}
                # With several lanes, the others are in mid-iteration at any moment. They take up their claims again.
                self.state["adopt"] = entry.id
                if entry.begins_episode:
                    self.episode = {"id": entry.episode}
            case ObservationEntry():
                self.step["observation"] = entry.id
            case DecisionEntry():
                self.step["decision"] = entry.id
            case ResultEntry():
                first_step: EpisodeState = {"task": self.step["observation"], "choice": self.step["decision"]}
                self.episode = {**first_step, **self.episode, "steps": entry.steps}
                self.state = {
                    "episode": self.episode,
                    "step": {**self.step, "result": entry.id},
                    "done": entry.done,
                    "carry": entry.id if entry.next else None,
                }
