"""A mock model on loopback. It speaks four vendors' streaming formats, and makes a fixed list of calls."""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LAST_WORDS = "The task is finished."
SHELL = re.compile(r"execgate[_.]+shell$")
# Claude Code names some tools only in a message, for the model to load.
DEFERRED = re.compile(r"before calling them:((?:\\n\w+)+)")


@dataclass
class Turn:
    """What a client sent: the names of the tools on offer, and the results of the calls so far."""

    tools: list[str]
    results: list[str]


@dataclass
class Call:
    id: str
    tool: str
    arguments: dict


LIST_TOOLS = Call("call_list", "list the tools", {})


class Anthropic:
    path = "/messages"

    def read(self, body):
        parts = [part for m in body["messages"] if isinstance(m["content"], list) for part in m["content"]]
        results = [json.dumps(part["content"]) for part in parts if part["type"] == "tool_result"]
        deferred = " ".join(DEFERRED.findall(json.dumps(body["messages"]))).replace("\\n", " ").split()
        return Turn([tool["name"] for tool in body.get("tools", [])] + deferred, results)

    def events(self, call):
        if call:
            block = {"type": "tool_use", "id": call.id, "name": call.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": LAST_WORDS}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{call.id if call else 'end'}", "type": "message", "role": "assistant"}
        yield {"type": "message_start", "message": message | {"model": "mock", "content": [], "usage": usage}}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        reason = "tool_use" if call else "end_turn"
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
        yield {"type": "message_stop"}


class Responses:
    """Codex gives its default model one tool that runs JavaScript, and the other tools as its functions."""

    path = "/responses"

    def read(self, body):
        outputs = [item["output"] for item in body["input"] if item["type"] == "custom_tool_call_output"]
        if not outputs:
            return Turn([LIST_TOOLS.tool], [])
        groups = [group for item in body["input"] for group in item.get("tools", [])]
        direct = [tool.get("name", tool["type"]) for group in groups for tool in group.get("tools", [group])]
        return Turn(direct + json.loads(outputs[0][-1]["text"]), [json.dumps(it) for it in outputs[1:]])

    def events(self, call):
        if call:
            value = f"await tools.{call.tool}({json.dumps(call.arguments)})"
            value = "ALL_TOOLS.map(tool => tool.name)" if call is LIST_TOOLS else value
            script = f'// @exec: {{"yield_time_ms": 120000}}\ntext({value})'
            item = {"type": "custom_tool_call", "call_id": call.id, "name": "exec", "input": script}
        else:
            content = [{"type": "output_text", "text": LAST_WORDS}]
            item = {"type": "message", "role": "assistant", "content": content}
        yield {"type": "response.created", "response": {"id": "response"}}
        yield {"type": "response.output_item.done", "item": item}
        yield {"type": "response.completed", "response": {"id": "response"}}


class Gemini:
    path = "enerateContent"

    def read(self, body):
        tools = [tool["name"] for group in body.get("tools", []) for tool in group["functionDeclarations"]]
        parts = [part for content in body["contents"] for part in content["parts"]]
        return Turn(tools, [json.dumps(p["functionResponse"]) for p in parts if "functionResponse" in p])

    def events(self, call):
        part = {"functionCall": {"name": call.tool, "args": call.arguments}} if call else {"text": LAST_WORDS}
        yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


class ChatCompletions:
    path = "/chat/completions"

    def read(self, body):
        results = [json.dumps(m["content"]) for m in body["messages"] if m["role"] == "tool"]
        return Turn([tool["function"]["name"] for tool in body.get("tools", [])], results)

    def events(self, call):
        delta = {"content": LAST_WORDS}
        if call:
            function = {"name": call.tool, "arguments": json.dumps(call.arguments)}
            delta = {"tool_calls": [{"index": 0, "id": call.id, "type": "function", "function": function}]}
        yield {"choices": [{"index": 0, "delta": delta}]}
        yield {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}]}


FORMATS = [Anthropic(), Responses(), Gemini(), ChatCompletions()]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        wire = next((wire for wire in FORMATS if self.path.split("?")[0].endswith(wire.path)), None)
        if wire is None:
            self.send_error(404)
            return
        call = self.server.model.answer(wire.read(json.loads(body)))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in wire.events(call):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


@dataclass
class Model:
    """Gives each command in turn to execgate's shell tool, if that is on offer, and then says it is done."""

    commands: list[str]
    turns: list[Turn] = field(default_factory=list)

    def __post_init__(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.model = self
        self.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def answer(self, turn):
        if turn.tools == [LIST_TOOLS.tool]:
            return LIST_TOOLS
        self.turns.append(turn)
        shell, step = next(filter(SHELL.search, turn.tools), None), len(turn.results)
        if shell is None or step >= len(self.commands):
            return None
        return Call(f"call_{step}", shell, {"command": self.commands[step]})

    def take_turns(self):
        turns, self.turns = self.turns, []
        return turns
