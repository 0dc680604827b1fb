// One person's stretch of work on one queue: what they decided and skipped, and taking that back.

import { formatSharing } from "./audience.js";

const sittings = new Map();

/** It lasts until the tab is reloaded, so a look at another page does not lose the undo. */
export function sittingFor(agent, scope, api) {
  const key = JSON.stringify([agent.name, scope]);
  if (!sittings.has(key)) sittings.set(key, new Sitting(api));
  return sittings.get(key);
}

class Sitting {
  done = 0;
  skipped = new Set();
  /** Each has the `item`, the `words` that say what was done, any `sharing`, and whether it `wasSkipped` or `isFinal`. */
  steps = [];

  constructor(api) {
    this.api = api;
    this.reviewer = reviewerName();
  }

  get last() {
    return this.steps.at(-1);
  }

  /** The next `item`, which is then kept for this reviewer, and how many of each kind are `waiting`. */
  async next(kind) {
    const list = await this.api.get("queue", { limit: 1, kind, skip: [...this.skipped], reviewer: this.reviewer });
    return { item: list.data[0], waiting: list.waiting };
  }

  /** With no reviewer's name, the look reserves nothing. */
  async hasWork(kind) {
    const list = await this.api.get("queue", { limit: 1, kind, skip: [...this.skipped] });
    return list.data.length > 0;
  }

  /** False if someone else had decided it. */
  async decide(item, ruling, { words, isFinal }) {
    const receipt = await this.api.post(pathOf(item), ruling);
    if (receipt.resolved) {
      const hasAudience = ruling.expected !== undefined || ruling.share !== undefined;
      this.done++;
      this.steps.push({ item, words, isFinal, sharing: hasAudience && formatSharing(receipt, ruling.share) });
    }
    return receipt.resolved;
  }

  skip(item) {
    this.skipped.add(item.id);
    this.steps.push({ item, words: "Skipped", wasSkipped: true });
  }

  bringBackSkipped() {
    this.skipped.clear();
    this.steps = this.steps.filter((step) => !step.wasSkipped);
  }

  /** Gives the item of the last step, or null if that can no longer be taken back. */
  async undo() {
    const { item, wasSkipped } = this.last;
    const isBack = wasSkipped ? this.skipped.delete(item.id) : (await this.api.delete(pathOf(item))).reopened;
    this.steps.pop();
    if (isBack && !wasSkipped) this.done--;
    return isBack ? item : null;
  }
}

function pathOf(item) {
  return `queue/${encodeURIComponent(item.id)}`;
}

/** A random name for this browser, so that two people are given different items. */
function reviewerName() {
  const fresh = crypto.getRandomValues(new Uint32Array(2)).join("-");
  try {
    localStorage.reviewer ??= fresh;
    return localStorage.reviewer;
  } catch {
    // The browser forbids storage.
    return fresh;
  }
}
