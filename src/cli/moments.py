"""What `show --at` prints: the state, the policy and the prompt of one iteration."""

from typing import TYPE_CHECKING, Any

from safla.cli import output

if TYPE_CHECKING:
    from safla.service.iterations import Iteration
    from safla.service.moments import Moment, PolicyThen


def show_moment(moment: Moment) -> None:
    _show_iteration(moment.iteration)
    _show_policy(moment.policy)
    if moment.prompt:
        show_prompt(moment.prompt.messages, is_exact=moment.prompt.exact)
    else:
        output.say(f"\nNo model was asked: the action came from {moment.iteration.source}.")


def _show_iteration(iteration: Iteration) -> None:
    output.say(f"Iteration {iteration.iteration} of episode {iteration.id}")
    values = {
        "Task": iteration.task,
        "Action": iteration.action,
        "Rationale": iteration.rationale,
        "Source": iteration.source,
        "Confidence": iteration.confidence,
        "Result": iteration.result,
        "Reward": iteration.reward,
    }
    rows = [(name, output.one_line(value, 2000)) for name, value in values.items() if value is not None]
    output.table(["", ""], rows)


def _show_policy(policy: PolicyThen) -> None:
    strategy = f", strategy {policy.strategy}" if policy.strategy else ""
    output.say(f"\nPolicy version {policy.version}, with {policy.cases_known:,} cases{strategy}")
    if policy.lessons:
        rows = [(lesson.id, lesson.status, "yes" if lesson.shown else "no", lesson.text) for lesson in policy.lessons]
        output.table(["Id", "Status", "Shown", "Lesson"], rows)


def show_prompt(messages: list[dict[str, Any]], *, is_exact: bool) -> None:
    from safla.records.task_display import in_words

    if is_exact:
        output.say("\nPrompt")
    else:
        output.say("\nPrompt (not exact: text was redacted or erased, or the settings or SAFLA have changed)")
    for message in messages:
        words = in_words([{"role": message["role"], "content": message.get("content")}])
        output.say(f"\n[{message['role']}]\n{words}")
        for call in message.get("tool_calls") or ():
            output.say(f"{call['function']['name']} {call['function']['arguments']}")
