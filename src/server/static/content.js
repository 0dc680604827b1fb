// Tasks and answers, in each of their shapes: text, fields, labels, and chat messages with pictures and tool calls.

import { el } from "./dom.js";
import { capitalised, count, shortened } from "./format.js";
import { folded, part } from "./widgets.js";

const TURNS_SHOWN = 4;
const LINE_LENGTH = 220;
// These reverse or hide text, and so could disguise an action that is up for approval.
const DISGUISES = /[\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g;

export function prose(text) {
  return el("div.prose", { dir: "auto" }, text);
}

export function asText(value) {
  return typeof value === "string" ? value : JSON.stringify(value, null, 2);
}

export function taskParts(title, task, context) {
  return [part(title, taskView(task)), context != null && folded("Context", valueView(context))];
}

export function taskView(task) {
  if (task === null) return el("p.hint", "This task was forgotten.");
  if (isConversation(task)) return conversation(task);
  return typeof task === "string" ? el("div.lead", prose(task)) : valueView(task);
}

export function answerView(answer) {
  if (answer == null) return el("p.hint", "No answer was recorded.");
  if (isLabelList(answer)) return el("div.labels", answer.length ? answer.map(label) : el("p.hint", "No label"));
  if (Array.isArray(answer.tool_calls)) return el("div.stack.tight", messageBody(answer));
  return valueView(answer);
}

/** One call to a tool, in OpenAI's form or as `{ name, args }`. */
export function callView(call) {
  const name = call?.function?.name ?? call?.name;
  const given = call?.function?.arguments ?? call?.args ?? call;
  const exposed = (text) => text.replace(DISGUISES, (one) => `\\u${one.charCodeAt(0).toString(16).padStart(4, "0")}`);
  return el("div.call", el("strong", exposed(`Calls ${name ?? "a tool"}`)), el("pre", exposed(asText(given))));
}

/** A task in a line, for a list. Of a conversation it is what the user said last. */
export function taskLine(task) {
  if (task === null) return "(forgotten)";
  if (!isConversation(task)) return answerLine(task);
  const last = task.findLast((message) => message.role === "user") ?? task.at(-1);
  return shortened(wordsOf(last), LINE_LENGTH);
}

export function answerLine(answer) {
  if (answer == null) return "(no answer)";
  if (isLabelList(answer)) return shortened(answer.join(", "), LINE_LENGTH) || "(no label)";
  if (Array.isArray(answer.tool_calls)) {
    return shortened(`Calls ${answer.tool_calls.map((call) => call?.name ?? "a tool").join(", ")}`, LINE_LENGTH);
  }
  const text = isObject(answer) ? Object.entries(answer).map(fieldLine).join(" · ") : asText(answer);
  return shortened(text, LINE_LENGTH);
}

/** Every message in full, as a model got them. */
export function promptView(messages) {
  return el("div.stack.tight", messages.map(turn));
}

export function valueView(value) {
  if (typeof value === "string") return isPicture(value) ? picture(value) : prose(value);
  if (value?.type === "image_url") return blockView(value);
  if (!isObject(value)) return Array.isArray(value) ? listView(value) : prose(asText(value));
  return el(
    "dl.fields",
    Object.entries(value).map(([name, inner]) => [el("dt", name), el("dd", valueView(inner))]),
  );
}

export function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function isLabelList(value) {
  return Array.isArray(value) && value.every((one) => typeof one === "string");
}

export function hasSystemPrompt(task) {
  return isConversation(task) && task.some(isSystem);
}

function isSystem(message) {
  return ["system", "developer"].includes(message.role);
}

function isConversation(task) {
  return Array.isArray(task) && task.length > 0 && task.every((message) => typeof message?.role === "string");
}

function conversation(messages) {
  const system = messages.filter(isSystem);
  const turns = messages.filter((message) => !isSystem(message));
  const earlier = turns.slice(0, -TURNS_SHOWN);
  return el(
    "div.stack.tight",
    system.length > 0 && folded("System prompt", system.map(messageBody)),
    earlier.length > 0 && folded(count(earlier.length, "earlier message"), earlier.map(turn)),
    turns.slice(-TURNS_SHOWN).map(turn),
  );
}

function turn(message) {
  return el(
    "div.turn",
    { "data-role": message.role },
    el("span.role", capitalised(message.role)),
    messageBody(message),
  );
}

function messageBody({ content, tool_calls: calls }) {
  const blocks = Array.isArray(content) ? content.map(blockView) : content ? valueView(content) : null;
  return [blocks, calls?.map(callView)];
}

function blockView(block) {
  if (block?.type === "text") return prose(asText(block.text));
  if (block?.type !== "image_url") return valueView(block);
  const source = asText(block.image_url?.url ?? block.image_url ?? "");
  return isPicture(source) ? picture(source) : el("p.hint", `A picture that is not loaded: ${source}`);
}

function isPicture(text) {
  return /^data:image\/[\w.+-]+;base64,/.test(text);
}

function picture(source) {
  return el("img.picture", { src: source, alt: "A picture that came with the task" });
}

function listView(values) {
  return values.length
    ? el(
        "ul.values",
        values.map((value) => el("li", valueView(value))),
      )
    : prose("[]");
}

function label(text) {
  return el("span.label", text);
}

function wordsOf({ content }) {
  if (!Array.isArray(content)) return asText(content ?? "");
  return content.map((block) => block.text ?? "[picture]").join(" ");
}

function fieldLine([name, value]) {
  return `${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`;
}
