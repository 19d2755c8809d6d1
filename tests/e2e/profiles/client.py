"""One turn in `automation` from the official Python client: client.py AGENT PROMPT."""

import asyncio
import json
import os
import sys

from acp import PROTOCOL_VERSION, RequestPermissionResponse, spawn_agent_process
from acp.schema import AllowedOutcome, TextContentBlock


class Recorder:
    """A client that allows every call once and records what it receives."""

    def __init__(self):
        self.received = {"permissions": 0, "updates": []}

    async def request_permission(self, **_):
        self.received["permissions"] += 1
        return RequestPermissionResponse(outcome=AllowedOutcome(option_id="allow-once"))

    async def session_update(self, update, **_):
        self.received["updates"].append([update.session_update, update.content.text])


async def main(command, prompt):
    client = Recorder()
    # The SDK passes the agent few variables besides HOME and PATH.
    env = {name: os.environ[name] for name in ("BALEEN_HOME", "DEEPSEEK_BASE_URL")}
    arguments = ("--profile", "automation")
    async with spawn_agent_process(client, command, *arguments, env=env) as (agent, _):
        await agent.initialize(protocol_version=PROTOCOL_VERSION)
        session = await agent.new_session(cwd=os.getcwd())
        blocks = [TextContentBlock(text=prompt)]
        response = await agent.prompt(session_id=session.session_id, prompt=blocks)
    print(json.dumps({**client.received, "stopReason": response.stop_reason}))


asyncio.run(main(*sys.argv[1:]))
