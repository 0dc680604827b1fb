// Marking the words in which two texts differ.

import { el } from "./dom.js";

/** Past this many pairs of words, all that lies between the common start and the common end is marked. */
const MOST_PAIRS = 4_000_000;
const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });

/** For each of the two texts, its pieces: plain strings, and a `mark` round what the other lacks. */
export function markDifferences(firstText, secondText) {
  const [first, second] = [firstText, secondText].map(wordsIn);
  let start = 0;
  while (start < Math.min(first.length, second.length) && first[start] === second[start]) start++;
  let end = 0;
  while (start + end < Math.min(first.length, second.length) && first.at(-1 - end) === second.at(-1 - end)) end++;
  const middles = [first, second].map((words) => words.slice(start, words.length - end));
  const shared = sharedPositions(...middles);
  return [first, second].map((words, side) => [
    words.slice(0, start).join(""),
    pieces(middles[side], shared[side]),
    words.slice(words.length - end).join(""),
  ]);
}

function wordsIn(text) {
  return Array.from(segmenter.segment(text), ({ segment }) => segment);
}

/** The positions in each list of their longest common subsequence. */
function sharedPositions(first, second) {
  const shared = [new Set(), new Set()];
  if (first.length * second.length > MOST_PAIRS) return shared;
  const longest = Array.from({ length: first.length + 1 }, () => new Uint16Array(second.length + 1));
  for (let i = first.length - 1; i >= 0; i--) {
    for (let j = second.length - 1; j >= 0; j--) {
      longest[i][j] =
        first[i] === second[j] ? longest[i + 1][j + 1] + 1 : Math.max(longest[i + 1][j], longest[i][j + 1]);
    }
  }
  for (let i = 0, j = 0; i < first.length && j < second.length;) {
    if (first[i] === second[j]) {
      shared[0].add(i++);
      shared[1].add(j++);
    } else if (longest[i + 1][j] >= longest[i][j + 1]) i++;
    else j++;
  }
  return shared;
}

function pieces(words, shared) {
  const isOwn = (position) => position >= 0 && position < words.length && !shared.has(position);
  const runs = [];
  words.forEach((word, position) => {
    // A space between two marked words joins them into one mark.
    const isMarked = isOwn(position) || (word === " " && isOwn(position - 1) && isOwn(position + 1));
    if (runs.at(-1)?.isMarked === isMarked) runs.at(-1).text += word;
    else runs.push({ isMarked, text: word });
  });
  return runs.map(({ isMarked, text }) => (isMarked ? el("mark", text) : text));
}
