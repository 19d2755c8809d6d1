// The client that the MCP conformance suite runs: `baleen run`, on a model that calls every tool.
// Its arguments are the path of `baleen` and the URL of the suite's server.
import { execFile } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import process from "node:process";
import { json } from "node:stream/consumers";
import { promisify } from "node:util";

const [baleen, url] = process.argv.slice(2);
const { toolCalls = [] } = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");

/** Returns the arguments that the scenario specifies, or else samples that match the tool's schema. */
function buildArguments(tool, tools) {
  const given = toolCalls.find((call) => call.name === tool.name);
  if (given) return given.arguments;
  if (tool.name === "json_schema_echo") {
    return { schema: tools.find((other) => other !== tool).parameters };
  }
  const buildSample = (name) => (tool.parameters.properties[name]?.type === "number" ? 2 : "text");
  return Object.fromEntries((tool.parameters.required ?? []).map((name) => [name, buildSample(name)]));
}

function buildChoice({ messages, tools: toolSpecs = [] }) {
  const results = messages.filter((message) => message.role === "tool");
  const tools = toolSpecs.map((tool) => tool.function);
  if (results.length > 0 || tools.length === 0) {
    const content = results.map((result) => result.content).join("\n") || "No tools.";
    return { delta: { content }, finish_reason: "stop" };
  }
  const tool_calls = tools.map((tool, index) => ({
    index,
    id: `call_${index}`,
    type: "function",
    function: { name: tool.name, arguments: JSON.stringify(buildArguments(tool, tools)) },
  }));
  return { delta: { tool_calls }, finish_reason: "tool_calls" };
}

const model = createServer(async (request, response) => {
  if (request.method !== "POST") return response.writeHead(404).end();
  const chunk = JSON.stringify({ choices: [{ index: 0, ...buildChoice(await json(request)) }] });
  response.writeHead(200, { "content-type": "text/event-stream" });
  return response.end(`data: ${chunk}\n\ndata: [DONE]\n\n`);
});
await once(model.listen(0, "127.0.0.1"), "listening");

const home = mkdtempSync(`${process.env.HOME}/`);
writeFileSync(`${home}/config.toml`, `[mcp.suite]\nurl = "${url}"\nprofiles = ["harness"]\n`);
const env = {
  ...process.env,
  BALEEN_HOME: home,
  BALEEN_PROFILE: "harness",
  DEEPSEEK_BASE_URL: `http://127.0.0.1:${model.address().port}`,
};
function runBaleen(...args) {
  const running = promisify(execFile)(baleen, args, { env });
  running.child.stdin.end();
  return running;
}
try {
  const { stdout, stderr } = await runBaleen("run", "Call every tool.");
  process.stdout.write(stdout + stderr);
} finally {
  await runBaleen("stop");
  model.close();
}
