"""The usual tool loop on each official SDK. Streams go through the SDKs' own accumulators."""

import json

import anthropic
import openai

ANYTHING = {"type": "object", "additionalProperties": True}


class Agent:
    """`said` is all the text that the user saw, and `ran` is every call that reached a tool."""

    def __init__(self, url, model, *, stream, tools=None, on_text=lambda piece: None):
        self.url, self.model, self.stream, self.on_text = url, model, stream, on_text
        self.tools = tools or {}
        self.history, self.said, self.ran = [], [], []

    def ask(self, goal):
        self.history.append({"role": "user", "content": goal})
        while True:
            text, proposed = self.turn()
            self.said.append(text)
            if not proposed:
                return text
            self.ran += [(name, arguments) for _, name, arguments in proposed]
            self.tell([(id, self.tools[name](**arguments)) for id, name, arguments in proposed])

    def follow(self, events, text_of):
        """The streamed text, which must be what the SDK's final message holds too."""
        pieces = []
        for piece in filter(None, map(text_of, events)):
            self.on_text(piece)
            pieces.append(piece)
        return "".join(pieces)


class Chat(Agent):
    def turn(self):
        functions = [{"name": name, "parameters": ANYTHING} for name in self.tools]
        tools = [{"type": "function", "function": each} for each in functions]
        request = {"model": self.model, "messages": self.history, "tools": tools}
        with openai.OpenAI(base_url=f"{self.url}/v1", api_key="key", max_retries=0) as client:
            if self.stream:
                with client.chat.completions.stream(**request) as events:
                    text = self.follow(events, lambda e: e.type == "content.delta" and e.delta)
                    reply = events.get_final_completion()
            else:
                reply = client.chat.completions.create(**request)
        (choice,) = reply.choices
        proposed = choice.message.tool_calls or []
        assert choice.finish_reason == ("tool_calls" if proposed else "stop")
        assert reply.usage.total_tokens == 13
        assert not self.stream or text == (choice.message.content or "")
        self.history.append(choice.message.to_dict())
        functions = [(call.id, call.function) for call in proposed]
        found = [(id, each.name, json.loads(each.arguments)) for id, each in functions]
        return choice.message.content or "", found

    def tell(self, results):
        self.history += [{"role": "tool", "tool_call_id": id, "content": r} for id, r in results]


class Responses(Agent):
    """Sends the whole history every turn."""

    previous = openai.omit

    def turn(self):
        tools = [{"type": "function", "name": name, "parameters": ANYTHING} for name in self.tools]
        request = {"model": self.model, "input": self.history, "tools": tools}
        request["previous_response_id"] = self.previous
        with openai.OpenAI(base_url=f"{self.url}/v1", api_key="key", max_retries=0) as client:
            if self.stream:
                with client.responses.stream(**request) as stream:
                    events = []
                    text = self.follow(stream, lambda e: events.append(e) or _text_delta(e))
                    reply = stream.get_final_response()
                assert text == reply.output_text
                assert [e.sequence_number for e in events] == list(range(len(events)))
                done = [e.item.id for e in events if e.type == "response.output_item.done"]
                assert done == [item.id for item in reply.output]
            else:
                reply = client.responses.create(**request)
        self.keep(reply)
        proposed = [item for item in reply.output if item.type == "function_call"]
        return reply.output_text, [(c.call_id, c.name, json.loads(c.arguments)) for c in proposed]

    def keep(self, reply):
        self.history += [item.to_dict(warnings=False) for item in reply.output]

    def tell(self, results):
        output = {"type": "function_call_output"}
        self.history += [output | {"call_id": id, "output": result} for id, result in results]


def _text_delta(event):
    return event.type == "response.output_text.delta" and event.delta


class StoredResponses(Responses):
    """Leaves the history with the provider."""

    def keep(self, reply):
        self.history, self.previous = [], reply.id


class Messages(Agent):
    def turn(self):
        tools = [{"name": name, "input_schema": ANYTHING} for name in self.tools]
        request = {"model": self.model, "messages": self.history, "tools": tools, "max_tokens": 99}
        with anthropic.Anthropic(base_url=self.url, api_key="key", max_retries=0) as client:
            if self.stream:
                with client.messages.stream(**request) as events:
                    streamed = self.follow(events, lambda e: e.type == "text" and e.text)
                    reply = events.get_final_message()
            else:
                reply = client.messages.create(**request)
        text = "".join(block.text for block in reply.content if block.type == "text")
        proposed = [(b.id, b.name, b.input) for b in reply.content if b.type == "tool_use"]
        assert reply.stop_reason == ("tool_use" if proposed else "end_turn")
        assert not self.stream or streamed == text
        if proposed:  # the API wants signed thinking back, and nothing after the calls
            assert (reply.content[0].signature, reply.content[-1].type) == ("c2lnbmVk", "tool_use")
        self.history.append({"role": "assistant", "content": reply.content})
        return text, proposed

    def tell(self, results):
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": r} for id, r in results]
        self.history.append({"role": "user", "content": blocks})


AGENTS = [Chat, Responses, StoredResponses, Messages]
