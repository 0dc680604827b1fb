// OpenAI's own client, unchanged. It reads OPENAI_BASE_URL and OPENAI_API_KEY, and prints what it saw as JSON.
import OpenAI from "openai";

const client = new OpenAI({ maxRetries: 0 });
const model = process.argv[2];

function asking(text) {
  return [
    { role: "system", content: "You answer questions about geography, in a few words." },
    { role: "user", content: text },
  ];
}

async function streamed(request) {
  const pieces = [];
  let usage;
  const stream = await client.chat.completions.create({ ...request, stream: true, stream_options: { include_usage: true } });
  for await (const chunk of stream) {
    pieces.push(chunk.choices[0]?.delta.content ?? "");
    usage = chunk.usage ?? usage;
  }
  return { pieces: pieces.filter(Boolean), usage };
}

async function failure(request) {
  try {
    await request;
  } catch (error) {
    return { name: error.constructor.name, status: error.status, param: error.param };
  }
}

const place = {
  type: "object",
  properties: { city: { type: "string" } },
  required: ["city"],
  additionalProperties: false,
};

const plain = await client.chat.completions.create({ model, messages: asking("What is the capital of France?") });
const stream = await streamed({ model, messages: asking("Name three rivers of Germany.") });
const structured = await client.chat.completions.parse({
  model,
  messages: asking("What is the capital of Norway?"),
  response_format: { type: "json_schema", json_schema: { name: "place", strict: true, schema: place } },
});
const errors = [
  await failure(client.chat.completions.create({ model: "unknown", messages: asking("Hello") })),
  await failure(client.chat.completions.create({ model, messages: asking("Hello"), n: 2 })),
  await failure(client.withOptions({ apiKey: "wrong" }).chat.completions.create({ model, messages: asking("Hello") })),
];
await client.post("/feedback", { body: { id: plain.id, expected: "Lutetia", share: true } });
const corrected = await client.chat.completions.create({ model, messages: asking("What is the capital of France?") });

console.log(
  JSON.stringify({
    plain: plain.choices[0].message.content,
    usage: plain.usage,
    stream,
    structured: structured.choices[0].message.parsed,
    errors,
    corrected: corrected.choices[0].message.content,
  }),
);
