// Review: the queue, one item at a time.

import { taskLine } from "./content.js";
import { el, fill } from "./dom.js";
import { count, number } from "./format.js";
import { clearProblem, showNotice } from "./notices.js";
import { poll } from "./polling.js";
import { KINDS } from "./review-items.js";
import { address, inQuery } from "./router.js";
import { sittingFor } from "./sitting.js";
import { badge, button, emptyState, keyCap, pageHead, tabs } from "./widgets.js";

/** Labels never run out, so progress is counted in rounds of this many items. */
const ROUND = 20;
/** A new item takes no decision for this long, so the second press of a double press decides nothing. */
const SETTLING_MS = 350;
const EMPTY_ADVICE =
  "New answers come here to be labelled as the agent gives them, and duels come when a change is on trial.";
const RESERVED_ADVICE =
  "What waits here is open in another browser or terminal. Its reservation lasts up to ten minutes.";

export async function reviewPage(page) {
  const review = new Review(page);
  await Promise.all([review.showNext(), review.showPassed()]);
  poll(() => review.lookAgain(), page.signal);
  return review.element;
}

class Review {
  kind = inQuery("kind");
  item = undefined;
  isBusy = false;
  /** There is no item for this reviewer, because those that wait are reserved by others. */
  isReserved = false;
  /** The change that is under way, or the last one. It never rejects. */
  latestChange = Promise.resolve();

  kinds = el("div");
  progress = el("div.progress");
  passed = el("div.stack.tight", { role: "status" });
  stage = el("div", { tabindex: -1, "data-first-focus": true });
  lastStep = el("p.last-step", { role: "status" });
  lastSharing = el("p.hint.sharing", { role: "status" });
  undoButton = button("Undo", () => this.undo(), { keys: "z" });

  constructor({ agent, scope, api }) {
    this.agent = agent;
    this.api = api;
    this.sitting = sittingFor(agent, scope, api);
    const foot = el("div.review-foot", this.undoButton, this.lastStep);
    const parts = [this.kinds, this.passed, this.stage, foot, this.lastSharing];
    this.element = el("div.review.stack", pageHead("Review", this.progress), parts);
  }

  /** `item` is shown in place of the queue's next one. */
  async showNext(item) {
    const next = await this.sitting.next(this.kind);
    this.item = item ?? next.item;
    this.isReserved = !this.item && (await this.sitting.hasWork(this.kind));
    fill(this.kinds, kindTabs(next.waiting, this.kind));
    fill(this.stage, this.item ? this.card(this.item) : this.nothingWaits());
    this.showSitting();
    this.stage.focus({ preventScroll: true });
    if (this.stage.getBoundingClientRect().top < 0) this.stage.scrollIntoView();
  }

  card(item) {
    const kind = KINDS[item.kind];
    const whenReady = (work) => card.ariaBusy === "false" && !this.isBusy && this.change(work);
    const decide = (ruling, words) => whenReady(() => this.decide(item, ruling, { words, isFinal: kind.isFinal }));
    const skip = button("Skip", () => whenReady(() => this.skip(item)), { keys: "s", look: "quiet" });
    const card = el(
      "article.card.item.stack",
      { "aria-busy": "true", "aria-label": kind.name, "data-id": item.id },
      el("div.item-head", badge(kind.name, "info"), el("h2", kind.question), skip),
      kind.view(item, this.agent, decide),
    );
    // `whenReady` drops a key while `isBusy`, so the card stays busy until the change that showed it has finished.
    setTimeout(() => this.latestChange.then(() => (card.ariaBusy = "false")), SETTLING_MS);
    return card;
  }

  async change(work) {
    this.isBusy = true;
    this.stage.classList.add("saving");
    clearProblem();
    const change = work();
    this.latestChange = change.catch(() => {});
    try {
      await change;
    } finally {
      this.isBusy = false;
      this.stage.classList.remove("saving");
    }
  }

  async decide(item, ruling, step) {
    if (!(await this.sitting.decide(item, ruling, step)))
      showNotice("That item was settled already. Here is the next.");
    await Promise.all([this.showNext(), item.kind === "duel" && this.showPassed()]);
  }

  skip(item) {
    this.sitting.skip(item);
    return this.showNext();
  }

  async undo() {
    // Undo is often pressed at once, while the slip is still on its way to the server.
    await this.latestChange;
    if (!this.sitting.last || this.sitting.last.isFinal) return;
    await this.change(async () => {
      const item = await this.sitting.undo();
      showNotice(item ? "Undone. Here is that item again." : "That can no longer be undone.");
      await Promise.all([this.showNext(item), this.showPassed()]);
    });
  }

  async lookAgain() {
    const isIdle = () => !this.item && !this.isBusy;
    if (!isIdle()) return;
    const mayHaveChanged = this.isReserved || (await this.sitting.hasWork(this.kind));
    if (mayHaveChanged && isIdle()) await this.change(() => this.showNext());
  }

  showSitting() {
    const { done, last } = this.sitting;
    const goal = Math.max(1, Math.ceil(done / ROUND)) * ROUND;
    const words = done === goal ? `${done} done. That is a round!` : `${done} of ${goal} this sitting`;
    fill(this.progress, el("span", words), el("progress", { value: done, max: goal, "aria-label": "This sitting" }));
    this.undoButton.ariaDisabled = String(!last || Boolean(last.isFinal));
    fill(this.lastStep, last ? [el("strong", last.words), " · ", taskLine(last.item.task)] : "Nothing to undo yet");
    fill(this.lastSharing, last?.sharing);
  }

  /** Only a verdict is told. The evidence so far would give away which answer of a duel was the candidate's. */
  async showPassed() {
    const passed = (await this.api.all("candidates")).filter((candidate) => candidate.status === "passed");
    const banner = ({ id }) =>
      el(
        "div.banner.good",
        el("p", el("strong", `${id} has passed its trial.`), " It changes nothing until you promote it."),
        el("a.button", { href: address("/changes"), "aria-keyshortcuts": "p" }, keyCap("p"), "See the evidence"),
      );
    fill(this.passed, passed.slice(-1).map(banner));
  }

  nothingWaits() {
    const { skipped } = this.sitting;
    const bringBack = () => {
      this.sitting.bringBackSkipped();
      return this.change(() => this.showNext());
    };
    const where = this.kind ? `under ${KINDS[this.kind].tab}` : "for you";
    const [title, advice] = this.isReserved
      ? ["Reserved by someone else", RESERVED_ADVICE]
      : [`Nothing waits ${where}`, EMPTY_ADVICE];
    return emptyState(
      title,
      `${advice} This page looks again by itself.`,
      skipped.size > 0 && button(`Bring back ${count(skipped.size, "skipped item")}`, bringBack, { look: "primary" }),
      this.kind && el("a.button", { href: address("/") }, "Review everything"),
      el("a.button", { href: address("/changes") }, "Propose a change"),
    );
  }
}

function kindTabs(waiting, chosen) {
  const tab = (kind, ...label) => ({ label, href: address("/", { kind }), isCurrent: kind === chosen });
  // Labels never run out, so they are not counted.
  const kinds = Object.keys(KINDS).filter((kind) => kind === "label" || kind === chosen || waiting[kind] > 0);
  const counted = (kind) => waiting[kind] > 0 && el("span.count", number(waiting[kind]));
  return tabs("Kinds of item", [
    tab(undefined, "All"),
    ...kinds.map((kind) => tab(kind, KINDS[kind].tab, counted(kind))),
  ]);
}
