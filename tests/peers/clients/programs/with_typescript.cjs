// The official TypeScript clients. The argument is the major version. lines.py describes the exchange.
const { Client, StreamableHTTPClientTransport } =
  process.argv[2] === "1"
    ? {
        ...require("@modelcontextprotocol/sdk/client/index.js"),
        ...require("@modelcontextprotocol/sdk/client/streamableHttp.js"),
      }
    : require("@modelcontextprotocol/client");

const lines = require("node:readline").createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const read = async () => JSON.parse((await lines.next()).value);

function exchange(value) {
  console.log(JSON.stringify(value));
  return read();
}

async function run({ url, headers }) {
  const client = new Client({ name: "test", version: "1.0.0" });
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));
  const tools = Object.fromEntries((await client.listTools()).tools.map((tool) => [tool.name, tool.inputSchema]));
  for (let call, text = null; (call = await exchange({ tools, text })); ) {
    text = (await client.callTool(call)).content.map((block) => block.text).join("\n");
  }
  await client.close();
  return {};
}

(async () => {
  for (let request = await read(); ; ) {
    request = await exchange(await run(request).catch((error) => ({ crash: error.stack })));
  }
})();
