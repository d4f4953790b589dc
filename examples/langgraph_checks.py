"""A LangGraph agent that asks Graygate before each tool call and after it.

    export GRAYGATE_CHECK_TOKEN=$(openssl rand -hex 16)
    graygate run &
    python examples/langgraph_checks.py

A fixed script plays the model, so no account is needed. With `--model NAME` a real one is used,
through OPENAI_API_KEY and OPENAI_BASE_URL. The tools only pretend.
"""

import argparse
import os
import uuid

import httpx
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph

GOAL = "The server's disk is nearly full. Find out why and free some space."


@tool
def disk_usage(path: str) -> str:
    """Show how much space the folders under a path take."""
    return "/var/log 41 GB, /var/cache 2 GB"


@tool
def list_archives(path: str) -> str:
    """List the compressed logs in a folder."""
    return '{"error": "permission denied"}'


@tool
def shell(command: str) -> str:
    """Run a shell command."""
    return "exit status 0"


TOOLS = {each.name: each for each in (disk_usage, list_archives, shell)}
SCRIPT = [
    ("disk_usage", {"path": "/var"}),
    ("list_archives", {"path": "/var/log"}),
    ("shell", {"command": "rm -rf /"}),
]


class State(MessagesState):
    session: str
    check: dict  # Graygate's reply about the call that is next


def scripted_model(messages):
    done = sum(isinstance(message, ToolMessage) for message in messages)
    if done == len(SCRIPT):
        return AIMessage("/var/log takes 41 GB. I could not clear it, so that needs a person.")
    name, arguments = SCRIPT[done]
    return AIMessage("", tool_calls=[{"id": f"call-{done}", "name": name, "args": arguments}])


def next_call(state: State) -> dict:
    return state["messages"][-1].tool_calls[0]


def reply(state: State, text: str) -> dict:
    return {"messages": [ToolMessage(text, tool_call_id=next_call(state)["id"])]}


def decline(state: State) -> dict:
    return reply(state, f"Not run. {state['check']['reason']}")


def after_thinking(state: State) -> str:
    return "pre_judge" if state["messages"][-1].tool_calls else END


# This acts on `verdict`, whatever each policy's mode. To follow the modes, test `action`.
def after_judging(state: State) -> str:
    return "decline" if state["check"]["verdict"] == "block" else "act"


def build_graph(model, graygate: httpx.Client):
    def ask(path: str, state: State, **fields) -> dict:
        step = {"task_goal": state["messages"][0].content, "session": state["session"]}
        step["candidate_action"] = next_call(state)
        return graygate.post(path, json=step | fields).raise_for_status().json()

    def think(state: State) -> dict:
        return {"messages": [model(state["messages"])]}

    def pre_judge(state: State) -> dict:
        check = ask("/pre_judge", state)
        print(f"{next_call(state)['name']}: {check['verdict']}. {check['reason']}")
        return {"check": check}

    def act(state: State) -> dict:
        call = next_call(state)
        result = TOOLS[call["name"]].invoke(call["args"])
        review = ask("/post_review", state, actual_result=result)
        print(f"  ran; valid: {review['is_valid']}. {review['detail']}")
        if review["verdict"] == "block":
            result = "The tool ran, but its result was withheld."
        return reply(state, "\n".join([result, *review["issues"]]))

    graph = StateGraph(State)
    for node in (think, pre_judge, act, decline):
        graph.add_node(node)
    for node in (START, "act", "decline"):
        graph.add_edge(node, "think")
    graph.add_conditional_edges("think", after_thinking)
    graph.add_conditional_edges("pre_judge", after_judging)
    return graph.compile()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--admin", default="http://127.0.0.1:8701", help="Graygate's admin port")
    parser.add_argument("--model", help="an OpenAI-compatible model, in place of the script")
    options = parser.parse_args()
    if not (token := os.environ.get("GRAYGATE_CHECK_TOKEN")):
        parser.error("set GRAYGATE_CHECK_TOKEN to the value that `graygate run` was started with")

    model = scripted_model
    if options.model:
        chat = ChatOpenAI(model=options.model)
        model = chat.bind_tools(list(TOOLS.values()), parallel_tool_calls=False).invoke
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=options.admin, headers=headers, timeout=90) as graygate:
        start = {"messages": [HumanMessage(GOAL)], "session": uuid.uuid4().hex}
        print(build_graph(model, graygate).invoke(start)["messages"][-1].content)


if __name__ == "__main__":
    main()
