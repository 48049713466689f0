"""A small MCP server for the SDK clients. It speaks both eras, or only HTTP+SSE."""

import argparse
import asyncio
from pathlib import Path
from typing import Annotated

from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Elicit, Resolve
from pydantic import BaseModel, ConfigDict, Field

shop = MCPServer("shop")


class Stock(BaseModel):
    # A strict schema, which the proxy's `_site` fits only if the proxy widens it.
    model_config = ConfigDict(extra="forbid")
    title: str
    copies: int


class BrokenStock(BaseModel):
    # Listed but not enforced, so that the server can break its own schema.
    copies: int = Field(json_schema_extra={"minimum": 0})


class Customer(BaseModel):
    name: str


@shop.tool()
def stock(title: str) -> Stock:
    """Counts the copies of a book: one for each letter of its title."""
    return Stock(title=title, copies=len(title))


@shop.tool()
def broken_stock() -> BrokenStock:
    """Returns what its output schema forbids."""
    return BrokenStock(copies=-1)


@shop.tool()
def clear_shelf(title: str) -> Stock:
    """Throws away every copy of a book."""
    return Stock(title=title, copies=0)


@shop.tool()
async def recount(shelves: int, signal_file: str, context: Context) -> str:
    """Reports progress for each shelf, and returns once `signal_file` exists."""
    for shelf in range(1, shelves + 1):
        await context.report_progress(shelf, shelves)
    async with asyncio.timeout(10):
        while not Path(signal_file).exists():
            await asyncio.sleep(0.01)
    return f"Counted {shelves} shelves"


def ask_customer(title: str) -> Elicit[Customer]:
    return Elicit(f"Who wants {title}?", Customer)


@shop.tool()
def reserve(title: str, customer: Annotated[Customer, Resolve(ask_customer)]) -> str:
    """Asks the client for a name, in the way of whichever era it was called in."""
    return f"{title} is reserved for {customer.name}"


@shop.tool()
def revision(context: Context) -> str:
    """Names the revision of MCP that this call came in."""
    return context.request_context.protocol_version


@shop.resource("shop://hours")
def hours() -> str:
    return "Nine to five"


@shop.prompt()
def review(title: str) -> str:
    return f"Review {title}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("transport", choices=["streamable-http", "sse"])
    parser.add_argument("--port", type=int, required=True)
    options = parser.parse_args()
    shop.run(options.transport, host="127.0.0.1", port=options.port)
