// An agent on the TypeScript SDK. It prints the outcome of each call that it is given.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { SSEClientTransport } = require("@modelcontextprotocol/sdk/client/sse.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

async function outcomes(url, calls) {
  const Transport = url.endsWith("/sse") ? SSEClientTransport : StreamableHTTPClientTransport;
  const client = new Client({ name: "agent", version: "1" });
  await client.connect(new Transport(new URL(url)));
  await client.listTools();
  const found = [];
  for (const [name, args] of calls) {
    const result = await client.callTool({ name, arguments: args });
    found.push([Boolean(result.isError), result.content[0].text]);
  }
  await client.close();
  return found;
}

const [calls, ...urls] = process.argv.slice(2);
Promise.all(urls.map((url) => outcomes(url, JSON.parse(calls)))).then((all) =>
  console.log(JSON.stringify(all)),
);
