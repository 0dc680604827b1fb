"""One episode's working memory, and the judgements that rest on it. It does no I/O."""

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from safla.environments.numbers import find_numbers
from safla.learning.answers import as_text, key

THRESHOLDS = {"exploratory": 0.70, "routine": 0.85, "critical": 0.95}
"""The confidence that an answer needs, by what is at stake."""
MAX_STALE = 4
MAX_FINDINGS = 30
MAX_FAILING = 20
REPEATS_WINDOW = 8
"""Further back than this many steps, a result may have left the prompt, and is fairly asked for again."""
CONFIDENCE_WINDOW = 4
LOW_CONFIDENCE = 0.5
NEVER_SEEN = -1
_SEPARATOR_OR_EMPTY_FRACTION = re.compile(r"(?<=\d)(,(?=\d{3})|\.0+\b(?!\.\d))")


@dataclass
class Worklog:
    """It is stored as JSON with each observation, so its fields hold only lists, dicts and plain values."""

    episode: int
    steps: int = 0
    plan: list[dict[str, Any]] = field(default_factory=list)
    findings: list[list[str]] = field(default_factory=list)
    """Pairs of a subject and its value, each borne out by a tool's result."""
    sources: list[str] = field(default_factory=list)
    worked: list[str] = field(default_factory=list)
    """The tools that have succeeded."""
    failing: list[list[str]] = field(default_factory=list)
    """Changes and delegated parts that failed or were refused: what each was aimed at, and the call."""
    unmended: bool = False
    """No change has succeeded since the latest of them. One that has may be the same work, done another way."""
    changed: bool = False
    stumbled: bool = False
    """The latest call failed."""
    procedure: list[str] = field(default_factory=list)
    sent_back: list[str] = field(default_factory=list)
    """The reason for each time that an answer was sent back."""
    confidences: list[float] = field(default_factory=list)
    repeats: list[int] = field(default_factory=list)
    """A fingerprint of each recent action with its result."""
    outputs: list[int] = field(default_factory=list)
    """A fingerprint of each output seen, and a negated one of each change made."""
    stale: int = 0
    """The steps in a row that brought nothing new."""
    refused: int = 0
    outage: bool = False
    is_short: bool = False
    """So far the task needs no plan, findings or expectations, so the policy is asked for none."""
    characters: int = 0
    """In the actions and the results so far."""
    check_passed_at_first: bool = False
    """Then a pass does not show that the work is done."""
    outset: dict[str, Any] | None = None
    """An `Outset`. Only the first observation has it."""

    @property
    def open_steps(self) -> list[str]:
        return [step["step"] for step in self.plan if step.get("required", True) and not step.get("done")]

    def revise(self, plan: Sequence[Mapping[str, Any]]) -> list[str]:
        """Take the new plan, less the ticks that the results contradict. Returns what was refused."""
        done_before = {key(step["step"]) for step in self.plan if step.get("done")}
        self.plan = [dict(step) for step in plan]
        newly_ticked = [step for step in self.plan if step.get("done") and key(step["step"]) not in done_before]
        refused = []
        for step in newly_ticked:
            if reason := self._why_not_done(step):
                refused.append(f'"{step["step"]}" is not done: {reason}.')
                step["done"] = False
            elif len(done_before) < len(self.plan):
                self._mark_progress()
        return refused

    def note(self, findings: Sequence[Mapping[str, str]], evidence: Sequence[str]) -> list[str]:
        """Keep the findings that the evidence, oldest first, bears out. Returns what was refused."""
        refused = []
        for finding in findings:
            subject = finding["subject"]
            value = finding["value"]
            earlier = self._value_of(subject)
            if earlier is not None and key(earlier) == key(value):
                continue
            if refusal := _why_not_a_finding(subject, value, earlier, evidence):
                refused.append(refusal)
            else:
                self._keep_finding(subject, value)
        return refused

    def fail(self, target: str, call: str) -> None:
        """Record a failed call, in place of any earlier one with the same target."""
        recent = self.failing[-(MAX_FAILING - 1) :]
        self.failing = [[other, failed_call] for other, failed_call in recent if other != target]
        self.failing.append([target, call])
        self.unmended = True

    def learn_of(self, output: str) -> None:
        """An output that was not seen before counts as progress."""
        fingerprint = _fingerprint(output)
        if fingerprint not in self.outputs:
            self.outputs.append(fingerprint)
            self._mark_progress()

    def repeated(self, action: Any, result: str, *, changed: bool) -> int:
        """How often this action has had this result. After a new change, the same step may be worth taking again."""
        change = -_fingerprint(as_text(action))
        if changed and change not in self.outputs:
            self.outputs.append(change)
            self.repeats = []
            self._mark_progress()
        fingerprint = _fingerprint(as_text(action) + result)
        self.repeats = [*self.repeats, fingerprint][-REPEATS_WINDOW:]
        return self.repeats.count(fingerprint)

    def warning_sign(self, confidence: float | None) -> str | None:
        """Count a finished step, and name the reason to end the episode, if there is one."""
        self.stale += 1
        if confidence is not None:
            self.confidences = [*self.confidences, confidence][-CONFIDENCE_WINDOW:]
        if self._losing_confidence():
            return "falling_confidence"
        return "diminishing_returns" if self.stale >= MAX_STALE else None

    def send_back(self, why: str, times: int) -> bool:
        """Whether an answer may be sent back once more for this reason."""
        if self.sent_back.count(why) >= times:
            return False
        self.sent_back.append(why)
        return True

    def shown(self, left: int, *remarks: str) -> str:
        """The working memory as the policy reads it, with `left` steps to go."""
        lines = []
        if self.plan:
            lines.append("Plan:")
            lines += [f"[{'x' if step.get('done') else ' '}] {step['step']}" for step in self.plan]
        if self.findings:
            lines.append("Findings:")
            lines += [f"- {subject}: {value}" for subject, value in self.findings]
        if self.failing:
            lines.append(f"Failed, and not made good: {'; '.join(call for _, call in self.failing)}.")
        if self.stale == MAX_STALE - 1:
            lines.append("Your last steps brought nothing new. Try another way, or give your answer.")
        if left == 1:
            lines.append("This is the last step: give your answer.")
        return "\n".join([*lines, *remarks])

    def _why_not_done(self, step: Mapping[str, Any]) -> str | None:
        if tool := step.get("tool"):
            return None if tool in self.worked else f"{tool} has not succeeded"
        return "the last call failed" if self.stumbled else None

    def _value_of(self, subject: str) -> str | None:
        return next((value for known, value in self.findings if key(known) == key(subject)), None)

    def _keep_finding(self, subject: str, value: str) -> None:
        others = [[known, its_value] for known, its_value in self.findings if key(known) != key(subject)]
        self.findings = [*others, [subject, value]][-MAX_FINDINGS:]
        self._mark_progress()

    def _mark_progress(self) -> None:
        # `warning_sign` adds one at the end of this step, which leaves 0.
        self.stale = -1

    def _losing_confidence(self) -> bool:
        if len(self.confidences) < CONFIDENCE_WINDOW:
            return False
        falling = all(earlier > later for earlier, later in pairwise(self.confidences))
        return falling and self.confidences[-1] < LOW_CONFIDENCE


def _why_not_a_finding(subject: str, value: str, earlier: str | None, evidence: Sequence[str]) -> str | None:
    """A value must be in the evidence, and no older there than the earlier value that it would replace."""
    seen = _last_seen(value, evidence)
    if earlier is None:
        return f'No result says "{value}", so it is not a finding.' if seen == NEVER_SEEN else None
    if seen == NEVER_SEEN or seen < _last_seen(earlier, evidence):
        return f'"{subject}" was found to be "{earlier}", and no later result says "{value}".'
    return None


def _last_seen(value: str, evidence: Sequence[str]) -> int:
    """The position of the last text that holds the value."""
    if not _bare(value).strip():
        return NEVER_SEEN
    holds = [_bare(value) in _bare(text) or _holds_the_number(text, value) for text in evidence]
    return max((position for position, is_there in enumerate(holds) if is_there), default=NEVER_SEEN)


def _holds_the_number(text: str, value: str) -> bool:
    """Whether the value is just a number, and one in the text rounds to it: 33.33 is borne out by 33.3333."""
    numbers = find_numbers(value)
    if len(numbers) != 1 or any(map(str.isalpha, value)):
        return False
    [wanted] = numbers
    given = [number.value for number in find_numbers(text)]
    if wanted.percent:
        given += [100 * share for share in given if 0 < abs(share) < 1]
    return any(abs(number - wanted.value) <= wanted.slack for number in given)


def _bare(text: str) -> str:
    """Only the words, with a space on each side of each, so that 12 is not found in 120."""
    words = re.findall(r"[^\W_]+", _SEPARATOR_OR_EMPTY_FRACTION.sub("", key(text)))
    # Scripts without spaces have no word boundaries to hold to.
    return re.sub(r"([\u0e00-\u0eff\u2e80-\ud7af])", r" \1 ", f" {' '.join(words)} ").replace("  ", " ")


def _fingerprint(text: str) -> int:
    """It leaves out timings, which differ between two runs of one thing. It is never 0, so it can be negated."""
    return zlib.crc32(re.sub(r"(?<!\d)\d+\.\d+ ?m?s\b", "", text).encode(errors="replace")) + 1
