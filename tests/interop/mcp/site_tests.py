"""What a client must be able to do at one site's endpoint. The site is `servers/shop.py`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from drivers import Driver
from expect import equal, refused, structured, text


def lists_tools(client: Driver, site: str) -> None:
    tools = {tool["name"]: tool for tool in client.do("tools/list")["tools"]}
    equal(set(tools), {"stock", "broken_stock", "recount", "reserve", "revision", "sitewarden_context"})
    output = tools["stock"]["outputSchema"]
    equal(output["properties"]["copies"]["x-type"], "integer")
    equal({"required", "additionalProperties"} & set(output), set())


def calls_a_tool_with_a_strict_schema(client: Driver, site: str) -> None:
    result = client.call("stock", {"title": "Emma"})
    equal(structured(result), {"title": "Emma", "copies": 4, "_site": site})
    equal(result["_meta"]["sitewarden/site"]["id"], site)


def gets_a_reply_that_breaks_its_schema(client: Driver, site: str) -> None:
    """Under the site's own schema the client would throw, although the call has run."""
    equal(structured(client.call("broken_stock", {}))["copies"], -1)


def reads_the_context(client: Driver, site: str) -> None:
    equal(structured(client.call("sitewarden_context", {}))["safety_levels"]["stock"], "readonly")


def gets_a_refusal(client: Driver, site: str) -> None:
    refused(client.call("clear_shelf", {"title": "Emma"}), "level_too_high")


def gets_a_refusal_of_a_listed_tool(client: Driver, site: str) -> None:
    """The tool has an output schema, which TypeScript 1.x applies to errors too."""
    refused(client.call("stock", {"title": "Ulysses"}), "invalid_argument")


def sees_progress(client: Driver, site: str) -> None:
    """The call ends only after its last step was seen, so a proxy that holds progress back fails."""
    steps = []
    with TemporaryDirectory() as directory:
        seen = Path(directory, "seen")

        def note(step: list[float]) -> None:
            steps.append(step)
            if step == [3, 3]:
                seen.touch()

        call = {"name": "recount", "arguments": {"shelves": 3, "signal_file": str(seen)}}
        result = client.do("watch", call, progress=note)
    equal(steps, [[1, 3], [2, 3], [3, 3]])
    equal(text(result), "Counted 3 shelves")


def reads_a_resource(client: Driver, site: str) -> None:
    [resource] = client.do("resources/list")["resources"]
    equal(client.do("resources/read", {"uri": resource["uri"]})["contents"][0]["text"], "Nine to five")


def gets_a_prompt(client: Driver, site: str) -> None:
    [prompt] = client.do("prompts/list")["prompts"]
    result = client.do("prompts/get", {"name": prompt["name"], "arguments": {"title": "Emma"}})
    equal(result["messages"][0]["content"]["text"], "Review Emma")


def answers_a_question(client: Driver, site: str) -> None:
    questions = []

    def answer(question: dict[str, Any]) -> dict[str, Any]:
        questions.append(question["message"])
        return {"action": "accept", "content": {"name": "Ada"}}

    equal(text(client.call("reserve", {"title": "Emma"}, elicit=answer)), "Emma is reserved for Ada")
    equal(questions, ["Who wants Emma?"])


ALL = [
    lists_tools,
    calls_a_tool_with_a_strict_schema,
    gets_a_reply_that_breaks_its_schema,
    reads_the_context,
    gets_a_refusal,
    gets_a_refusal_of_a_listed_tool,
    sees_progress,
    reads_a_resource,
    gets_a_prompt,
    answers_a_question,
]
