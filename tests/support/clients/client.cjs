// Runs a plan with the official TypeScript client, and prints what came back.
//
//   client.cjs MAJOR PLAN      (the plan is as for client.py; NODE_PATH must lead to the SDKs)

const [major, planText] = process.argv.slice(2);
const plan = JSON.parse(planText);

const modules =
  major === "1"
    ? ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js"]
    : ["client", "client/stdio"];
const sdk = Object.assign({}, ...modules.map((name) => require(`@modelcontextprotocol/${name}`)));

function transport() {
  if (plan.url) {
    const requestInit = { headers: { Authorization: `Bearer ${plan.credential}` } };
    return new sdk.StreamableHTTPClientTransport(new URL(plan.url), { requestInit });
  }
  const [command, ...args] = plan.command;
  return new sdk.StdioClientTransport({ command, args });
}

async function main() {
  const options = major === "1" ? {} : { versionNegotiation: { mode: "auto" } };
  const client = new sdk.Client({ name: "test", version: "1" }, options);
  await client.connect(transport());
  try {
    // 1.x doesn't say, and knows only the older era.
    const era = client.getNegotiatedProtocolVersion?.() ?? "2025-11-25";
    const tools = (await client.listTools()).tools.map((tool) => tool.name);
    const results = [];
    for (const [name, args] of plan.calls) {
      results.push(await client.callTool({ name, arguments: args }));
    }
    console.log(JSON.stringify({ era, tools, results }));
  } finally {
    await client.close();
  }
}

main();
