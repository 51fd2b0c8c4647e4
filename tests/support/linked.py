"""Histories with every kind of reference, and a check for dangling ones that is written apart from the product's."""

import itertools
import random

from tests.support.apis import blocks

HOLDERS = ("content", "tool_calls", "citations", "caller")


def words(chance, count=60):
    return " ".join(chance.choices(["harbour", "ledger", "rain", "invoice", "cedar", "north", "parcel"], k=count))


def text(said, kind="text", **fields):
    return {"type": kind, "text": said, **fields}


class Writer:
    """Each public method is one kind of turn. `ends` holds the length of each request."""

    def __init__(self, seed, turns):
        self.chance, self.items, self.ends, self._ids = random.Random(seed), [], [], itertools.count()
        kinds = [name for name in vars(type(self)) if not name.startswith("_")]
        for _ in range(turns):
            getattr(self, self.chance.choice([*kinds, "plain", "plain"]))()

    def _id(self):
        return f"id{next(self._ids)}"

    def _ask(self, *attached, kind="text"):
        self._send({"role": "user", "content": [*attached, text(f"Question {self._id()}?", kind)]})

    def _send(self, *items):
        self.items += items
        self.ends.append(len(self.items))

    def _say(self, *content):
        self.items.append({"role": "assistant", "content": list(content)})


class ChatWriter(Writer):
    def plain(self, *attached):
        self._ask(*attached)
        for _ in range(self.chance.randrange(4)):
            call = {"id": self._id(), "type": "function", "function": {"name": "look", "arguments": "{}"}}
            self.items.append({"role": "assistant", "content": None, "tool_calls": [call]})
            self._send({"role": "tool", "tool_call_id": call["id"], "content": words(self.chance)})
        self._say(text(words(self.chance)))

    def document(self):
        self.plain({"type": "file", "file": {"file_id": f"attached {self._id()}"}})


class MessagesWriter(Writer):
    def __init__(self, seed, turns):
        self._sources = {"document": [], "search_result": [], "web": []}
        super().__init__(seed, turns)

    def plain(self, *attached):
        self._ask(*attached)
        for _ in range(self.chance.randrange(3)):
            self._step()
        self._answer()

    def document(self):
        self.plain(self._document("attached"))

    def sources_from_a_tool(self):
        self._ask()
        self._step(found=[self._document("fetched") if self.chance.random() < 0.5 else self._search_result()])
        self._answer()

    def late_result(self):
        self._ask()
        self._step(before=[use := self._server_use("web_search")])
        for _ in range(self.chance.randrange(3)):
            self._step()
        self._sources["web"].append(url := f"https://example.com/{self._id()}")
        found = [{"type": "web_search_result", "url": url, "title": "A page", "encrypted_content": "Eq" * 200}]
        self._step(before=[{"type": "web_search_tool_result", "tool_use_id": use["id"], "content": found}])
        self._answer()

    def code(self):
        self._ask()
        use = self._server_use("code_execution")
        for n in range(self.chance.randint(1, 4)):
            self._step(before=[] if n else [use], caller={"type": "code_execution_20250825", "tool_id": use["id"]})
        ran = {"type": "code_execution_result", "stdout": "ok", "stderr": "", "return_code": 0, "content": []}
        self._answer({"type": "code_execution_tool_result", "tool_use_id": use["id"], "content": ran})

    def running_call(self):
        self._ask()
        self._say(call := {"type": "tool_use", "id": self._id(), "name": "build", "input": {}})
        self._send({"role": "user", "content": [self._progress(call, "running")]})
        for _ in range(self.chance.randrange(3)):
            self._step()
            self.items[-1]["content"].append(self._progress(call, "running"))
        self._answer()
        if self.chance.random() < 0.8:
            self.plain()
            self._send({"role": "user", "content": [self._progress(call, self.chance.choice(["completed", "failed"]))]})
            self._answer()

    def _progress(self, call, status):
        return {"type": "tool_result", "tool_use_id": call["id"], "content": words(self.chance), "status": status}

    def _server_use(self, name):
        return {"type": "server_tool_use", "id": self._id(), "name": name, "input": {}}

    def _document(self, how):
        self._sources["document"].append(title := f"{how} {self._id()}")
        source = {"type": "text", "media_type": "text/plain", "data": words(self.chance)}
        return {"type": "document", "title": title, "source": source, **self._may_be_cited()}

    def _search_result(self):
        self._sources["search_result"].append(title := self._id())
        content = [text(words(self.chance))]
        return {"type": "search_result", "title": title, "source": "kb", "content": content, **self._may_be_cited()}

    def _may_be_cited(self):
        return self.chance.choice([{}, {"citations": {"enabled": True}}])

    def _step(self, before=(), found=None, **fields):
        self._say(*before, call := {"type": "tool_use", "id": self._id(), "name": "look", "input": {}, **fields})
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": found or words(self.chance)}
        self._send({"role": "user", "content": [result]})

    def _answer(self, *before):
        kind, citations = self.chance.choice([*self._sources, None, None]), {}
        if known := self._sources.get(kind):
            index = self.chance.randrange(len(known))
            place = {"url": known[index]} if kind == "web" else {f"{kind}_index": index, "title": known[index]}
            citations = {"citations": [{"type": f"{kind}_location", "cited_text": "rain", **place}]}
        self._say(*before, text(words(self.chance), **citations))


class ResponsesWriter(Writer):
    def plain(self, *attached):
        self._ask(*attached, kind="input_text")
        for _ in range(self.chance.randrange(3)):
            self._send(self._output(self._call()))
        self._answer()

    def document(self):
        self.plain({"type": "input_file", "file_id": f"attached {self._id()}"})

    def program(self):
        self._ask(kind="input_text")
        self.items.append({"type": "program", "call_id": (program := self._id()), "code": "look()"})
        for _ in range(self.chance.randint(1, 4)):
            self._send(self._output(self._call(caller={"type": "program", "caller_id": program})))
        self.items.append({"type": "program_output", "call_id": program, "result": "ok"})
        self._send(self._output(self._call()))
        self._answer()

    def approval(self):
        self._ask(kind="input_text")
        self._send(self._output(self._call()))
        self.items.append({"type": "mcp_approval_request", "id": (asked := self._id()), "name": "pay"})
        self._send({"type": "mcp_approval_response", "approval_request_id": asked, "approve": True})
        self.items.append({"type": "mcp_call", "id": self._id(), "approval_request_id": asked, "output": "paid"})
        self._send(self._output(self._call()))
        self._answer()

    def a_message_between(self):
        self._ask(kind="input_text")
        for role in self.chance.choices(["developer", "user"], k=3):
            call = self._call()
            self._send({"role": role, "content": f"Approved {self._id()}."}, self._output(call))
        self._answer()

    def interleaved(self):
        self._ask(kind="input_text")
        first, second = self._call(), self._call()
        self.items.append(self._output(second))
        third = self._call()
        self._send(self._output(first), self._output(third))
        self._answer()

    def async_call(self):
        self._ask(kind="input_text")
        call = self._call(**{"async": True})
        self._answer()
        self.plain()
        if self.chance.random() < 0.8:
            self._send(self._output(call))
            self._answer()

    def further_outputs(self):
        self._ask(kind="input_text")
        self._send(self._output(call := self._call()), self._output(call))
        for _ in range(self.chance.randrange(4)):
            self._send(self._output(self._call()))
        self._send(self._output(call))
        self._answer()

    def _call(self, **fields):
        self.items.append(call := {"type": "function_call", "call_id": self._id(), "name": "look", **fields})
        return call

    def _output(self, call):
        return {"type": "function_call_output", "call_id": call["call_id"], "output": words(self.chance)}

    def _answer(self):
        self._say(text(words(self.chance), "output_text"))


def _everything_in(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in map(value.get, HOLDERS) if isinstance(value, dict) else value:
            yield from _everything_in(each)


def dangling(history):
    """In any API: what refers to nothing before it or cites another source than it did, and what has no result."""
    defined, answered, faults = {}, set(), []
    sources = {"document": [], "search_result": [], "web_search_result": []}
    for each in _everything_in(history):
        kind = each.get("type", "")
        if kind in ("tool_use", "server_tool_use", "function", "mcp_approval_request"):
            defined[each["id"]] = kind
        elif kind in ("function_call", "program") and "call_id" in each:
            defined[each["call_id"]] = kind
        elif kind in sources:
            sources[kind].append(each.get("url") or each.get("title"))
        else:
            ids = [
                each[key] for key in ("tool_use_id", "tool_call_id", "call_id", "approval_request_id") if key in each
            ]
            answered.update(ids)
            ids += [each[key] for key in ("tool_id", "caller_id") if key in each]
            faults += [name for name in ids if name not in defined]
        if kind == "web_location" and each["url"] not in sources["web_search_result"]:
            faults.append(each)
        for source in ("document", "search_result"):
            index, title = each.get(f"{source}_index"), each.get("document_title") or each.get("title")
            if index is not None and sources[source][index : index + 1] != [title]:
                faults.append(each)
    return faults, defined.keys() - answered


def attached(history):
    parts = [part for item in history for part in blocks(item.get("content") or [])]
    return [part for part in parts if part["type"] in ("document", "file", "input_file")]
