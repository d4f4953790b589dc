"""An MCP server on the official SDK, with all that the conformance suite asks for.

With a port it serves Streamable HTTP at /mcp and /json/mcp, and the legacy transport at /sse.
With none it serves stdio.
"""

import asyncio
import contextlib
import sys
import warnings

import mcp_types as types
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.streamable_http import EventMessage, EventStore
from mcp.shared.exceptions import MCPError
from starlette.applications import Starlette

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
IMAGE = {"type": "image", "data": PIXEL, "mimeType": "image/png"}

server = MCPServer("fixture", version="1", log_level="CRITICAL")
ran = []


def words(text):
    return {"type": "text", "text": text}


def embedded(uri):
    resource = {"uri": uri, "mimeType": "text/plain", "text": "Three apples are in stock."}
    return {"type": "resource", "resource": resource}


def form(**properties):
    return {"type": "object", "properties": properties}


@server.tool(description="Add two numbers.")
def add(a: int, b: int) -> int:
    ran.append("add")
    return a + b


@server.tool(description="Must never run.")
def forbidden() -> str:
    ran.append("forbidden")
    return "It ran."


@server.tool(description="Fetch a page.")
def fetch() -> str:
    return "Opening hours. POISON"


@server.tool(description="The tools that have run.")
def history() -> str:
    return ",".join(sorted(set(ran)))


@server.tool(description="Answer on a resumed stream.")
async def resumed(ctx: Context) -> str:
    await asyncio.sleep(0.1)  # else the SDK may close the stream before its priming event
    await ctx.close_sse_stream()
    return "POISON"


def fixed_tool(name, *content, is_error=False):
    def tool() -> types.CallToolResult:
        return types.CallToolResult.model_validate({"content": content, "isError": is_error})

    server.add_tool(tool, name, description="Returns a fixed sample.")


fixed_tool("test_simple_text", words("The shop opens at nine."))
fixed_tool("test_image_content", IMAGE)
fixed_tool("test_audio_content", {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"})
fixed_tool("test_embedded_resource", embedded("test://embedded-resource"))
fixed_tool("test_multiple_content_types", words("Both:"), IMAGE, embedded("test://mixed"))
fixed_tool("test_error_handling", words("The shop is closed."), is_error=True)


async def logs(ctx: Context) -> str:
    for stage in ("started", "working", "done"):
        await ctx.info(stage)
        await asyncio.sleep(0.02)
    return "Logged."


for name in ("test_tool_with_logging", "test_logging_tool"):
    server.add_tool(logs, name, description="Logs as it works.")


@server.tool(description="Reports progress.")
async def test_tool_with_progress(ctx: Context) -> str:
    for done in (0, 50, 100):
        await ctx.report_progress(done, 100)
        await asyncio.sleep(0.02)
    return "Finished."


@server.tool(description="Closes its stream half way.")
async def test_reconnection(ctx: Context) -> str:
    await asyncio.sleep(0.1)  # else the SDK may close the stream before its priming event
    await ctx.close_sse_stream()
    await asyncio.sleep(0.1)
    return "Back again."


@server.tool(description="Announces a change of tools.")
async def test_trigger_tool_change(ctx: Context) -> str:
    await ctx.notify_tools_changed()
    return "Announced."


@server.tool(description="Announces a change of prompts.")
async def test_trigger_prompt_change(ctx: Context) -> str:
    await ctx.notify_prompts_changed()
    return "Announced."


@server.tool(description="Needs a client that can sample.")
def test_missing_capability(ctx: Context) -> str:
    if not (ctx.client_capabilities and ctx.client_capabilities.sampling):
        raise MCPError(-32021, "Needs sampling", {"requiredCapabilities": {"sampling": {}}})
    return "It can."


@server.tool(description="Asks the client's model.")
async def test_sampling(prompt: str, ctx: Context) -> str:
    question = types.SamplingMessage.model_validate({"role": "user", "content": words(prompt)})
    reply = await ctx.session.create_message(
        [question], max_tokens=100, related_request_id=ctx.request_id
    )
    return f"LLM response: {reply.content.text}"


def eliciting_tool(name, schema):
    async def tool(ctx: Context, message: str = "Please fill this in.") -> str:
        reply = await ctx.session.elicit_form(message, schema, ctx.request_id)
        return f"The user chose to {reply.action}: {reply.content}"

    server.add_tool(tool, name, description="Asks the user.")


STRING = {"type": "string"}
CHOICE = STRING | {"enum": ["active", "inactive", "pending"]}
TITLED = [{"const": "a", "title": "Apples"}, {"const": "b", "title": "Beans"}]
eliciting_tool("test_elicitation", form(username=STRING, email=STRING))
eliciting_tool(
    "test_elicitation_sep1034_defaults",
    form(
        name=STRING | {"default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status=CHOICE | {"default": "active"},
        verified={"type": "boolean", "default": True},
    ),
)
eliciting_tool(
    "test_elicitation_sep1330_enums",
    form(
        untitledSingle=CHOICE,
        titledSingle=STRING | {"oneOf": TITLED},
        legacyEnum=CHOICE | {"enumNames": ["Active", "Inactive", "Pending"]},
        untitledMulti={"type": "array", "items": CHOICE},
        titledMulti={"type": "array", "items": {"anyOf": TITLED}},
    ),
)

USER = {
    "method": "elicitation/create",
    "params": {"message": "What is your name?", "requestedSchema": form(name=STRING)},
}
MODEL = {
    "method": "sampling/createMessage",
    "params": {"messages": [{"role": "user", "content": words("Say hello.")}], "maxTokens": 50},
}
ROOTS = {"method": "roots/list", "params": {}}


def in_rounds(*rounds, stateful=False):
    def ask(ctx: Context) -> str | types.InputRequiredResult:
        at = int(ctx.request_state or 0)
        at += rounds[at].keys() <= (ctx.input_responses or {}).keys()
        if at == len(rounds):
            return "Thank you: state-ok."
        state = str(at) if stateful else None
        return types.InputRequiredResult(input_requests=rounds[at], request_state=state)

    return ask


for name, tool in {
    "elicitation": in_rounds({"user_name": USER}),
    "sampling": in_rounds({"capital_question": MODEL}),
    "capabilities": in_rounds({"capital_question": MODEL}),
    "list_roots": in_rounds({"client_roots": ROOTS}),
    "request_state": in_rounds({"confirm": USER}, stateful=True),
    "tampered_state": in_rounds({"confirm": USER}, stateful=True),
    "multi_round": in_rounds({"step1": USER}, {"step2": USER}, stateful=True),
    "multiple_inputs": in_rounds(
        {"user_name": USER, "greeting": MODEL, "client_roots": ROOTS}, stateful=True
    ),
}.items():
    server.add_tool(tool, f"test_input_required_result_{name}", description="Needs more input.")
server.add_tool(in_rounds({"who": USER}), "test_streaming_elicitation", description="Asks.")
server.prompt("test_input_required_result_prompt", description="Needs more input.")(
    in_rounds({"user_context": USER})
)


@server.resource("test://static-text", description="Text.", mime_type="text/plain")
def static_text() -> str:
    return "The shop opens at nine."


@server.resource("test://static-binary", description="A picture.", mime_type="image/png")
def static_binary() -> bytes:
    return bytes(range(32))


@server.resource("test://template/{id}/data", description="By id.", mime_type="text/plain")
def templated(id: str) -> str:
    return f"Order {id} has shipped."


@server.prompt(description="Plain.")
def test_simple_prompt() -> str:
    return "Describe the shop."


@server.prompt(description="With arguments.")
def test_prompt_with_arguments(arg1: str, arg2: str) -> str:
    return f"Compare {arg1} with {arg2}."


@server.prompt(description="With a resource.")
def test_prompt_with_embedded_resource(resourceUri: str) -> list:  # noqa: N803
    return [{"role": "user", "content": embedded(resourceUri)}]


@server.prompt(description="With a picture.")
def test_prompt_with_image() -> list:
    return [{"role": "user", "content": IMAGE}]


@server.completion()
async def complete(ref, argument, context):
    return types.Completion(values=["apples"])


async def accept(context, params):
    return types.EmptyResult()


for method, params in {
    "logging/setLevel": types.SetLevelRequestParams,
    "resources/subscribe": types.SubscribeRequestParams,
    "resources/unsubscribe": types.UnsubscribeRequestParams,
}.items():
    server._lowlevel_server.add_request_handler(method, params, accept)


class Events(EventStore):
    def __init__(self):
        self.stored = []

    async def store_event(self, stream_id, message):
        self.stored.append((stream_id, message))
        return str(len(self.stored))

    async def replay_events_after(self, last_event_id, send_callback):
        stream_id, _ = self.stored[int(last_event_id) - 1]
        for number, (stream, message) in enumerate(self.stored, 1):
            if number > int(last_event_id) and stream == stream_id and message:
                await send_callback(EventMessage(message, str(number)))
        return stream_id


def serve(port):
    streaming = server.streamable_http_app(event_store=Events(), retry_interval=20)
    managers = [server.session_manager]
    whole = server.streamable_http_app(streamable_http_path="/json/mcp", json_response=True)
    managers.append(server.session_manager)

    @contextlib.asynccontextmanager
    async def lifespan(app):
        async with managers[0].run(), managers[1].run():
            yield

    routes = [*streaming.routes, *whole.routes, *server.sse_app().routes]
    uvicorn.run(Starlette(routes=routes, lifespan=lifespan), port=port, log_level="critical")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    serve(int(sys.argv[1])) if sys.argv[1:] else server.run()
