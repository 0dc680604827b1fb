// Numbers and times in words.

import { el } from "./dom.js";

export function number(value) {
  return value.toLocaleString("en", { maximumFractionDigits: 1 });
}

export function count(value, one, many = `${one}s`) {
  return `${number(value)} ${value === 1 ? one : many}`;
}

export function percent(share) {
  return `${Math.round(share * 100)}%`;
}

export function percentRange([low, high]) {
  return `${percent(low)} to ${percent(high)}`;
}

/** A difference of two scores from 0 to 1, in points out of 100 and with its sign. */
export function points(difference) {
  return (difference * 100)
    .toLocaleString("en", { maximumFractionDigits: 1, signDisplay: "exceptZero" })
    .replace("-", "−");
}

export function dollars(amount) {
  const digits = amount !== 0 && Math.abs(amount) < 0.1 ? { maximumSignificantDigits: 2 } : {};
  return amount.toLocaleString("en", { style: "currency", currency: "USD", ...digits });
}

/** The server's days are in UTC. */
export function day(date) {
  return new Date(date).toLocaleDateString(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
}

export function time(at) {
  const text = new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  return el("time", { datetime: at }, text);
}

export function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

export function sentence(text) {
  return capitalised(text) + (/[.!?]$/.test(text) ? "" : ".");
}

export function shortened(text, length) {
  const characters = [...text];
  return characters.length > length ? `${characters.slice(0, length).join("")}…` : text;
}
