// Runs one turn with the official TypeScript client, and prints a JSON summary.
// Usage: client.mjs AGENT MCP_SERVER PROMPT

import { spawn } from "node:child_process";
import { once } from "node:events";
import { Readable, Writable } from "node:stream";
import { PROTOCOL_VERSION, client, methods, ndJsonStream } from "@agentclientprotocol/sdk";

const [command, server, text] = process.argv.slice(2);
const agent = spawn(command, { stdio: ["pipe", "pipe", "inherit"] });
const exited = once(agent, "exit");
const summary = { permissions: 0, text: "", toolStatus: null };

const { stopReason } = await client({ name: "official-typescript" })
  .onRequest(methods.client.session.requestPermission, ({ params }) => {
    summary.permissions += 1;
    const { optionId } = params.options.find((option) => option.kind === "allow_once");
    return { outcome: { outcome: "selected", optionId } };
  })
  .onNotification(methods.client.session.update, ({ params: { update } }) => {
    if (update.sessionUpdate === "agent_message_chunk") summary.text += update.content.text;
    if (update.sessionUpdate === "tool_call_update") summary.toolStatus = update.status ?? summary.toolStatus;
  })
  .connectWith(ndJsonStream(Writable.toWeb(agent.stdin), Readable.toWeb(agent.stdout)), async (peer) => {
    await peer.request(methods.agent.initialize, { protocolVersion: PROTOCOL_VERSION, clientCapabilities: {} });
    const cwd = process.cwd();
    const mcpServers = [{ name: "files", command: server, args: [cwd], env: [] }];
    const { sessionId } = await peer.request(methods.agent.session.new, { cwd, mcpServers });
    return peer.request(methods.agent.session.prompt, { sessionId, prompt: [{ type: "text", text }] });
  });

agent.stdin.end();
const [exitCode] = await exited;
console.log(JSON.stringify({ ...summary, stopReason, exitCode }));
