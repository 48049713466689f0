"""What callers send and what the mock site answers: a shop's data, the same on every run."""

import random
from collections.abc import Callable

from rig.mcp import SESSION_REVISION, Json, encode

DISPATCHER = "mcp-adapter-execute-ability"
ENGLISH = (
    "our linen jacket ships within three days and is cut from washed cloth with horn buttons "
    "a relaxed fit for spring mornings returns are free the workshop repairs every seam by hand"
)
WORLD = "größe café livraison доставка бесплатно куртка 送料 無料 上着 배송 μέγεθος شحن 🧵 żółty"

_random = random.Random(2718)


def prose(count: int, vocabulary: str = ENGLISH) -> str:
    return " ".join(_random.choices(vocabulary.split(), k=count))


def product(number: int, vocabulary: str = ENGLISH) -> Json:
    return {
        "id": 7000 + number,
        "title": prose(4, vocabulary),
        "permalink": f"https://shop.example/product/item-{number}/",
        "price": f"{_random.randrange(9, 400)}.50",
        "description": f'<div class="summary">\n<p>{prose(64, vocabulary)}.</p>\n</div>',
    }


def stock_row(number: int) -> Json:
    return {"id": number, "qty": _random.randrange(90), "bin": f"B{number % 40}", "ok": True, "eta": None, "kg": 1.25}


def wordpress_order(number: int) -> Json:
    """Holds no secret, but many names that come close to those of secrets."""
    return {
        "id": 7000 + number,
        "author": _random.randrange(1, 30),
        "author_name": prose(2),
        "date_gmt": "2026-09-14T08:21:07",
        "guid": f"https://shop.example/?post_type=shop_order&p={number}",
        "billing": {"city": "Leeds", "postal_code": "LS1 4AP", "country_code": "GB", "email": f"c{number}@example.com"},
        "meta": [{"meta_key": key, "meta_value": prose(2)} for key in ("_shipping_class", "_focus_keyword")],
        "cart_hash": _random.randbytes(16).hex(),
        "customer_note": prose(18),
    }


def rows(row: Callable[[int], Json], size: int) -> list[Json]:
    made: list[Json] = []
    while size > 0:
        made.append(row(len(made)))
        size -= len(as_php(made[-1]).encode()) + as_php(made[-1]).count('"') + as_php(made[-1]).count("\\")
    return made


def as_php(value: object) -> str:
    return encode(value).decode().replace("/", "\\/")


def text_result(data: object) -> Json:
    return {"content": [{"type": "text", "text": as_php(data)}]}


def structured_result(data: list[Json]) -> Json:
    return {"content": [{"type": "text", "text": f"{len(data)} rows"}], "structuredContent": {"rows": data}}


def definition(name: str) -> Json:
    types = {"sku": "string", "state": "string", "limit": "integer", "query": "string", "products": "array"}
    if name == DISPATCHER:
        types = {"ability_name": "string", "parameters": "object"}
    properties = {key: {"type": kind, "description": prose(9)} for key, kind in types.items()}
    return {"name": name, "description": prose(36), "inputSchema": {"type": "object", "properties": properties}}


KB16, MB1 = 16 << 10, 1 << 20
ARGUMENTS: Json = {"sku": "LIN-JKT-042", "state": "instock", "limit": 25, "query": prose(10)}
BULK_ARGUMENTS: Json = {
    "products": [{"sku": f"LIN-{n:05}", "state": "instock", "price": n + 0.5, "note": prose(16)} for n in range(500)]
}

_small = text_result({"id": 7042, "title": prose(9), "state": "instock"})
TOOL_RESULTS: dict[str, Json] = {
    "get-product": _small,
    "get-rarity": _small,
    "get-16k": text_result(rows(product, KB16)),
    "get-1m": text_result(rows(product, MB1)),
    "get-world": text_result(rows(lambda number: product(number, WORLD), KB16)),
    "get-stock": structured_result([stock_row(number) for number in range(KB16 // 63)]),
    "get-orders-16k": text_result(rows(wordpress_order, KB16)),
    "get-orders-1m": text_result(rows(wordpress_order, MB1)),
    "set-product": _small,
    "set-products": _small,
    "set-budgeted": _small,
    DISPATCHER: _small,
    "mcp-adapter-get-ability-info": text_result({"input_schema": definition("shop/get-product")["inputSchema"]}),
}
TOOLS = [*TOOL_RESULTS, *(f"get-report-{number}" for number in range(100 - len(TOOL_RESULTS)))]
RESULTS: dict[str, Json] = {
    **TOOL_RESULTS,
    "tools-list": {"tools": [definition(name) for name in TOOLS]},
    "initialize": {
        "protocolVersion": SESSION_REVISION,
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "shop", "version": "1.0"},
    },
}
