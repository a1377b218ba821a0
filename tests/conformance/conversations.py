"""Model-written conversations. Each text holds one unique word that tells who wrote it: `Mine` for the assistant."""

from itertools import count

NUMBERS = count()


def word(kind):
    return f"{kind}{next(NUMBERS):03}x"


def user(form="Tell me about {}."):
    return {"role": "user", "content": form.format(word("Theirs"))}


def system(form="Keep {} in mind."):
    return {"role": "system", "content": form.format(word("Theirs"))}


def reply(form="It is {}.", **more):
    return {"role": "assistant", "content": form.format(word("Mine")), **more}


def thought(form="It is {}."):
    return reply(form, reasoning_content=f"First {word('Mine')}, then the answer.")


def call(*arguments, text="", **more):
    calls = [
        {"id": f"call{next(NUMBERS):05}", "type": "function", "function": {"name": "look_up", "arguments": each}}
        for each in arguments or [{"query": word("Mine")}]
    ]
    return reply(text, tool_calls=calls, **more)


def answered(calling, form="Found {}."):
    results = [
        {"role": "tool", "tool_call_id": each["id"], "name": "look_up", "content": form.format(word("Theirs"))}
        for each in calling["tool_calls"]
    ]
    return [calling, *results]


def tool(name, description, properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


LOOK_UP = tool("look_up", "Looks a thing up.", {"query": {"type": "string", "description": "What to find."}})
BREW = tool(
    "brew",
    '泡茶 🍵 if t < 90 & it\'s "hot"',
    {
        "leaf": {"type": "string", "enum": ["绿茶", "black"], "description": "Which tea."},
        "grams": {"type": "number", "description": "How much.", "default": 2.0, "minimum": 1e-05},
        "cups": {"type": "array", "items": {"type": "integer"}, "description": "Their sizes."},
        "pot": {"type": "object", "properties": {"warm": {"type": "boolean"}}, "description": "The pot."},
    },
)


def chat(*messages, tools=None):
    return {"messages": list(messages)} | ({"tools": tools} if tools else {})


def rounds(number):
    return [message for _ in range(number) for message in (user(), reply())]


def with_tools(*messages):
    return chat(*messages, tools=[LOOK_UP])


CONVERSATIONS = {
    "one round": chat(*rounds(1)),
    "two rounds": chat(*rounds(2)),
    "twelve rounds": chat(*rounds(12)),
    "system": chat(system(), *rounds(1)),
    "system, three rounds": chat(system(), *rounds(3)),
    "empty system": chat(system(""), *rounds(1)),
    "system over lines": chat(system("One.\n\n{}\nTwo.\n"), *rounds(1)),
    "system in the middle": chat(*rounds(1), system(), *rounds(1)),
    "two system messages": chat(system(), system(), *rounds(1)),
    "chinese": chat(
        system("请记住{}。"), user("{}是什么？"), reply("它是{}，一种茶。"), user("谢谢{}"), reply("不客气{}！")
    ),
    "emoji": chat(user("🫐 {} 👩‍👩‍👧"), reply("🍂{}🌱")),
    "spaces around": chat(user("  {} \n"), reply("  {} \n"), *rounds(1)),
    "reply opens with a newline": chat(user(), reply("\n{}"), user(), reply("\n\n{}")),
    "odd white space": chat(user("\u001c{}\u3000"), reply("\u00a0{}\u001f")),
    "windows lines": chat(user("a\r\n{}"), reply("b\r\n\r\n{}")),
    "code": chat(user(), reply("```py\nif a < b:\n\tprint('{}')\n```")),
    "jinja in the text": chat(user("{{{{ messages }}}} {{% raw %}} {}"), reply("{{# {} #}}")),
    "html in the text": chat(user('<b>{}</b> &amp; "q"'), reply("<i>{}</i> \\n 'q'")),
    "role names in the text": chat(user("assistant\n{}\nuser\n"), reply("assistant\n{}"), user(), reply("model {}")),
    "empty question": chat(user(""), reply()),
    "long texts": chat(user("word " * 900 + "{}"), reply("{}" + " 字" * 900)),
    "ends with a question": chat(*rounds(1), user()),
    "two questions in a row": chat(user(), *rounds(1)),
    "two replies in a row": chat(*rounds(1), reply()),
    "opens with a reply": chat(reply(), *rounds(1)),
    "named speakers": chat(user() | {"name": "asker"}, reply(name="helper")),
    "one reply switched off": chat(user(), reply("Not {}.") | {"content": word("Theirs"), "weight": 0}, *rounds(1)),
    "reasoning": chat(user(), thought()),
    "reasoning in the last of two": chat(system(), *rounds(1), user(), thought()),
    "reasoning in both": chat(user(), thought(), user(), thought()),
    "inline reasoning": chat(user(), reply(f"<think>\n{word('Mine')}\n</think>\n\n{{}}")),
    "inline reasoning in the first": chat(user(), reply(f"<think>{word('Mine')}</think>{{}}"), *rounds(1)),
    "tools unused": with_tools(*rounds(1)),
    "tools and system": chat(system(), *rounds(2), tools=[LOOK_UP, BREW]),
    "a call at the end": with_tools(user(), call()),
    "a call and its answer": with_tools(user(), *answered(call()), reply()),
    "a call with no tool list": chat(user(), *answered(call()), reply()),
    "text beside a call": with_tools(user(), *answered(call(text="Looking for {}.")), reply()),
    "two calls at once": with_tools(user(), *answered(call({"query": word("Mine")}, {"query": word("Mine")})), reply()),
    "two calls in turn": with_tools(user(), *answered(call()), *answered(call()), reply()),
    "a round after a call": with_tools(system(), user(), *answered(call()), reply(), *rounds(1)),
    "ends with a result": with_tools(user(), *answered(call())),
    "a result in JSON": with_tools(user(), *answered(call(), '{{"名": "{}", "n": [1, 2]}}'), reply()),
    "reasoning before a call": with_tools(user(), *answered(call(reasoning_content=word("Mine"))), thought()),
    "arguments of every type": with_tools(
        user(),
        call({"query": f'{word("Mine")} "柚子"\n', "a": 2.0, "b": 1e-05, "c": [1, True, "it's"], "d": {"e": False}}),
    ),
    "no arguments": with_tools(user(), *answered(call({})), reply()),
}
