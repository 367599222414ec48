// The official TypeScript clients use server-everything, as in everything.py. The argument is the major version.
const { serve, sdk } = require("./lines.cjs");
const { Client, StreamableHTTPClientTransport } = sdk;
const isFirst = process.argv[2] === "1";

async function run({ url, headers, prefix, uris }) {
  const seen = { questions: [], progress: [] };
  const options = { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: "auto" } };
  const client = new Client({ name: "test", version: "1.0.0" }, options);
  const method = isFirst ? require("@modelcontextprotocol/sdk/types.js").ElicitRequestSchema : "elicitation/create";
  client.setRequestHandler(method, async ({ params }) => {
    seen.questions.push(params.message);
    return { action: "accept", content: { name: "李雷" } };
  });
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));
  seen.resources = await client.listResources();
  seen.templates = await client.listResourceTemplates();
  seen.prompts = await client.listPrompts();
  seen.prompt = await client.getPrompt({ name: `${prefix}_args-prompt`, arguments: { city: "上海" } });
  for (const uri of uris) seen[uri] = await client.readResource({ uri });

  const long = { name: `${prefix}_trigger-long-running-operation`, arguments: { duration: 1, steps: 4 } };
  const reporting = { onprogress: ({ progress, total }) => seen.progress.push([progress, total]) };
  seen.long = await client.callTool(long, ...(isFirst ? [undefined, reporting] : [reporting]));
  const asking = { name: `${prefix}_trigger-elicitation-request`, arguments: {} };
  if (isFirst) {
    // Only this client knows tasks, so it makes the last call as one.
    await client.listTools();
    const messages = [];
    for await (const message of client.experimental.tasks.callToolStream(asking)) messages.push(message);
    if (messages[0].type !== "taskCreated" || !messages.at(-1).result) throw new Error(JSON.stringify(messages));
    seen.asked = messages.at(-1).result;
  } else {
    seen.asked = await client.callTool(asking);
  }
  await client.close();
  return seen;
}

serve(run);
