"""An MCP server for the proxy's tests, which appends what reaches it to the file that its second argument names.

`official` is built on the official SDK. `plain` answers each line itself, so it can show every line and misbehave.
"""

import json
import os
import sys


def note(text):
    with open(sys.argv[2], "a", encoding="utf-8") as seen:
        print(text, file=seen)


def official():
    from mcp.server import MCPServer

    server = MCPServer("echo")

    @server.tool()
    def echo(text: str) -> str:
        note(text)
        if text == "fail":
            raise ValueError("asked to fail")
        return text

    server.run()


def plain():
    for line in sys.stdin:
        note(line.rstrip("\n"))
        message = json.loads(line)
        text = message.get("params", {}).get("arguments", {}).get("text", "")
        if text == "exit":
            return
        if "id" in message and text != "silence":
            settings = " ".join(name for name in os.environ if name.startswith("PRECEDENT_"))
            text = {"settings": settings, "half": "cut \ud83d"}.get(text, text)
            result = {"content": [{"type": "text", "text": text}]}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)


if __name__ == "__main__":
    {"official": official, "plain": plain}[sys.argv[1]]()
