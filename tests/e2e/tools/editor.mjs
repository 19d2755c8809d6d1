// One turn from the official TypeScript client: editor.mjs AGENT PROMPT [--services].
// With --services it advertises files and terminals. It prints the requests that it received.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { Readable, Writable } from "node:stream";
import { PROTOCOL_VERSION, client, methods, ndJsonStream } from "@agentclientprotocol/sdk";

const [command, text, flag] = process.argv.slice(2);
const offered = flag === "--services";
const agent = spawn(command, { stdio: ["pipe", "pipe", "inherit"] });
const exited = once(agent, "exit");
const seen = { questions: [], reads: 0, writes: 0, terminals: 0, released: 0 };
const terminals = new Map();
const { fs, session, terminal } = methods.client;

const { stopReason } = await client({ name: "official-typescript" })
  .onNotification(session.update, () => {})
  .onRequest(session.requestPermission, ({ params: { toolCall, options } }) => {
    seen.questions.push(toolCall.title);
    const { optionId } = options.find((option) => option.kind === "allow_always");
    return { outcome: { outcome: "selected", optionId } };
  })
  .onRequest(fs.readTextFile, async ({ params }) => {
    seen.reads += 1;
    return { content: await readFile(params.path, "utf8") };
  })
  .onRequest(fs.writeTextFile, async ({ params }) => {
    seen.writes += 1;
    await writeFile(params.path, params.content);
    return {};
  })
  .onRequest(terminal.create, ({ params }) => {
    const env = { ...process.env, ...Object.fromEntries(params.env.map(({ name, value }) => [name, value])) };
    const child = spawn(params.command, params.args, { cwd: params.cwd, env });
    const running = { output: "", closed: once(child, "close") };
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (data) => (running.output += data));
    const terminalId = `terminal-${(seen.terminals += 1)}`;
    terminals.set(terminalId, running);
    return { terminalId };
  })
  .onRequest(terminal.waitForExit, async ({ params }) => {
    const [exitCode, signal] = await terminals.get(params.terminalId).closed;
    return { exitCode, signal };
  })
  .onRequest(terminal.output, ({ params }) => ({ output: terminals.get(params.terminalId).output, truncated: false }))
  .onRequest(terminal.release, ({ params }) => {
    seen.released += Number(terminals.delete(params.terminalId));
    return {};
  })
  .connectWith(ndJsonStream(Writable.toWeb(agent.stdin), Readable.toWeb(agent.stdout)), async (peer) => {
    const clientCapabilities = { fs: { readTextFile: offered, writeTextFile: offered }, terminal: offered };
    await peer.request(methods.agent.initialize, { protocolVersion: PROTOCOL_VERSION, clientCapabilities });
    const { sessionId } = await peer.request(methods.agent.session.new, { cwd: process.cwd(), mcpServers: [] });
    return peer.request(methods.agent.session.prompt, { sessionId, prompt: [{ type: "text", text }] });
  });

agent.stdin.end();
await exited;
console.log(JSON.stringify({ ...seen, stopReason }));
