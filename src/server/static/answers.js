// Answers: finding one that was given.

import { answerLine, taskLine } from "./content.js";
import { el, fill } from "./dom.js";
import { forget } from "./forgetting.js";
import { count, shortened, time } from "./format.js";
import { address, answerAddress, go, inQuery } from "./router.js";
import { badge, button, emptyState, field, howToConnect, keyCap, pageHead, tabs } from "./widgets.js";

const PAGE_SIZE = 25;
const NOTE_LENGTH = 120;
const USER_LENGTH = 40;

export async function answersPage({ agent, api }) {
  const filter = { containing: inQuery("containing"), user: inQuery("user") };
  const searchFields = { ...filter, from: inQuery("from"), to: inQuery("to") };
  const complaints = inQuery("complaints") ? true : undefined;
  const query = { ...filter, since: midnight(searchFields.from, 0), until: midnight(searchFields.to, 1) };
  const isSearch = Object.values(searchFields).some(Boolean);
  const list = el("ul.rows.card.links");
  const summary = el("p.hint", { role: "status" });
  const more = el("div.actions.centred");

  async function showMore(cursor) {
    const found = await api.get("answers", { ...query, complaints, limit: PAGE_SIZE, cursor });
    const rows = found.data.map(answerRow);
    list.append(...rows);
    summary.textContent = `${found.next ? "The latest " : ""}${count(list.children.length, "answer")}`;
    fill(more, found.next && button("Show more", () => showMore(found.next)));
    if (cursor) rows[0]?.querySelector("a").focus();
  }

  async function forgetAll() {
    const conditions = [
      filter.user && `is from the user “${filter.user}”`,
      filter.containing && `contains “${filter.containing}”`,
    ];
    await forget(api, filter, `everything that ${conditions.filter(Boolean).join(" and ")}`, () => go(address("/answers")));
  }

  const view = (label, only) => ({
    label,
    href: address("/answers", { ...searchFields, complaints: only }),
    isCurrent: only === complaints,
  });

  await showMore();
  // `forget` has no date or complaint filter, so with either it would erase more than the page lists.
  const canForget = (filter.containing || filter.user) && !(searchFields.from || searchFields.to || complaints);
  const forgetLabel = filter.containing ? "Forget all with this text" : "Forget this user";
  const forgetting = canForget && button(forgetLabel, forgetAll, { look: "quiet" });
  return el(
    "div.stack",
    pageHead("Answers", tabs("Which answers", [view("All", undefined), view("Complaints", true)])),
    searchForm(searchFields, complaints),
    list.children.length
      ? [el("div.section-head", summary, forgetting), list, more]
      : nothingFound(agent, { isSearch, complaints }),
  );
}

export function sourceBadge(source) {
  return source === "memory" ? badge("Memory", "info") : badge(source);
}

export function isCorrected({ expected, answer }) {
  return expected !== null && JSON.stringify(expected) !== JSON.stringify(answer);
}

export function verdictBadge(given) {
  const { score } = given;
  if (isCorrected(given)) return badge("Corrected", "warn");
  if (score === null) return null;
  if (score === 1) return badge("Right", "good");
  return score === 0 ? badge("Wrong", "bad") : badge(`Scored ${score.toFixed(2)}`);
}

function searchForm({ containing, user, from, to }, complaints) {
  const text = el("input", { type: "search", name: "containing", value: containing, "aria-keyshortcuts": "/" });
  function onsubmit(event) {
    event.preventDefault();
    const filled = [...new FormData(event.target)].filter(([, value]) => value.trim());
    go(address("/answers", { ...Object.fromEntries(filled), complaints }));
  }
  return el(
    "form.search",
    { role: "search", onsubmit },
    field("Text in the task, answer or feedback", el("span.with-key", text, keyCap("/"))),
    field("User", el("input", { type: "text", name: "user", value: user })),
    field("From", el("input", { type: "date", name: "from", value: from })),
    field("To", el("input", { type: "date", name: "to", value: to })),
    el("button.primary", "Search"),
  );
}

function answerRow(given) {
  const answer = answerLine(given.answer);
  const wouldAnswer = given.watched?.would_answer;
  return el(
    "li",
    el(
      "a",
      { href: answerAddress(given.id) },
      el("span.task-line", { dir: "auto" }, taskLine(given.task)),
      el(
        "span.answer-line",
        { dir: "auto" },
        isCorrected(given) ? [el("del", answer), " ", answerLine(given.expected)] : answer,
      ),
      el(
        "span.meta",
        time(given.at),
        given.user && el("bdi", `User ${shortened(given.user, USER_LENGTH)}`),
        sourceBadge(given.source),
        verdictBadge(given),
        wouldAnswer && badge("Memory would have answered", "info"),
        given.note && el("q", { dir: "auto" }, shortened(given.note, NOTE_LENGTH)),
      ),
    ),
  );
}

function nothingFound(agent, { isSearch, complaints }) {
  if (isSearch) {
    const advice = "Try fewer words or other dates. The text must be there as you typed it, in any case.";
    return emptyState("No answer matches", advice, el("a.button", { href: address("/answers") }, "Show all answers"));
  }
  if (complaints) {
    const route = el("code", "POST /v1/feedback");
    return emptyState("No complaints", ["When a user objects, have your program send it to ", route, "."]);
  }
  return emptyState("No answers yet", [howToConnect(agent), " Each answer is listed here, with why it was given."]);
}

/** The reader's own midnight, so many days after a date from a date field. */
function midnight(date, daysLater) {
  if (!date) return undefined;
  const moment = new Date(`${date}T00:00`);
  moment.setDate(moment.getDate() + daysLater);
  return moment.toISOString();
}
