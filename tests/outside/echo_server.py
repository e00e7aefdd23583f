"""An MCP server for the proxy's tests, which appends what reaches it to the file that its second argument names.

`official` is built on the official SDK. `plain` answers each line itself, so it can show every line and misbehave.
`remote` is the official one over HTTP, on the port that the third argument names.
"""

import json
import os
import sys


def note(text):
    with open(sys.argv[2], "a", encoding="utf-8") as seen:
        print(text, file=seen)


def official_server():
    from mcp.server import MCPServer

    server = MCPServer("echo")

    @server.tool()
    def echo(text: str) -> str:
        note(text)
        if text == "fail":
            raise ValueError("asked to fail")
        return text

    return server


def official():
    official_server().run()


def remote():
    from typing import Annotated

    import uvicorn
    from pydantic import Field

    server = official_server()

    @server.tool()
    def route(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        return region

    app = server.streamable_http_app()

    async def with_credential(scope, receive, send):
        if scope["type"] == "http" and dict(scope["headers"]).get(b"authorization") != b"Bearer upstream-secret":
            await send({"type": "http.response.start", "status": 401, "headers": []})
            return await send({"type": "http.response.body"})
        await app(scope, receive, send)

    uvicorn.run(with_credential, host="127.0.0.1", port=int(sys.argv[3]), log_level="error")


def plain():
    for line in sys.stdin:
        note(line.rstrip("\n"))
        message = json.loads(line)
        text = message.get("params", {}).get("arguments", {}).get("text", "")
        if text == "exit":
            return
        if text.startswith("raw "):
            print(text.removeprefix("raw ").replace("ID", json.dumps(message["id"])), flush=True)
        elif "result" in message.get("params", {}).get("_meta", {}):
            result = message["params"]["_meta"]["result"]
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
        elif "id" in message and text != "silence":
            settings = " ".join(name for name in os.environ if name.startswith("PRECEDENT_"))
            text = {"settings": settings, "half": "cut \ud83d"}.get(text, text)
            result = {"content": [{"type": "text", "text": text}]}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)


if __name__ == "__main__":
    {"official": official, "plain": plain, "remote": remote}[sys.argv[1]]()
