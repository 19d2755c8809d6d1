// An agent on the official TypeScript SDK. Its prompt is "crash", "hang", "invalid-stop-reason" or "surrogate", or
// else the subject of a permission request: a command, or a call's arguments as JSON.

import { writeFileSync } from "node:fs";
import { Readable, Writable } from "node:stream";
import { PROTOCOL_VERSION, agent, methods, ndJsonStream } from "@agentclientprotocol/sdk";

writeFileSync("agent.pid", String(process.pid));
let promptCount = 0;

agent({ name: "external-agent" })
  .onRequest(methods.agent.initialize, () => ({ protocolVersion: PROTOCOL_VERSION }))
  .onRequest(methods.agent.session.new, () => ({ sessionId: "s" }))
  .onNotification(methods.agent.session.cancel, () => {})
  .onRequest(methods.agent.session.prompt, async ({ params: { sessionId, prompt }, client }) => {
    const command = prompt[0].text;
    const toolCallId = `call-${(promptCount += 1)}`;
    const sendUpdate = (update) => client.notify(methods.client.session.update, { sessionId, update });
    const rawInput = command.startsWith("{") ? JSON.parse(command) : { command };
    await sendUpdate({ sessionUpdate: "tool_call", toolCallId, title: command, kind: "execute", rawInput });
    if (command === "invalid-stop-reason") return { stopReason: "error" };
    if (command === "surrogate") {
      await sendUpdate({ sessionUpdate: "agent_message_chunk", content: { type: "text", text: "Truncated \ud83d" } });
      return { stopReason: "end_turn" };
    }
    if (command === "crash") process.stderr.write("Out of krill.\n", () => process.exit(1));
    if (command === "crash" || command === "hang") await new Promise(() => {});

    const options = ["allow_always", "allow_once", "reject_once"].map((kind) => ({ kind, name: kind, optionId: kind }));
    const permissionRequest = { sessionId, toolCall: { toolCallId }, options };
    const { outcome } = await client.request(methods.client.session.requestPermission, permissionRequest);
    await sendUpdate({ sessionUpdate: "tool_call_update", toolCallId, status: "completed" });
    await sendUpdate({ sessionUpdate: "usage_update", used: 1, size: 2, cost: { amount: promptCount * 5, currency: "USD" } });
    const text = `Prompt ${promptCount}: ${outcome.optionId}. Key: ${process.env.DEEPSEEK_API_KEY}. ${process.env.GREETING}`;
    await sendUpdate({ sessionUpdate: "agent_message_chunk", content: { type: "text", text } });
    return { stopReason: "end_turn" };
  })
  .connect(ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));
