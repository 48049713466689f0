"""Assertions that say what they got."""

from typing import Any


def equal(got: Any, expected: Any) -> None:
    assert got == expected, f"got {got!r}, expected {expected!r}"


def text(result: dict[str, Any]) -> str:
    """The first text of a call that must have succeeded."""
    assert not result.get("isError"), f"the call failed: {result}"
    return result["content"][0]["text"]


def structured(result: dict[str, Any]) -> Any:
    """The structured content of a call that must have succeeded."""
    assert not result.get("isError"), f"the call failed: {result}"
    return result["structuredContent"]


def refused(result: dict[str, Any], code: str) -> None:
    assert result.get("isError") and "structuredContent" not in result, f"not a refusal: {result}"
    equal(result["_meta"]["sitewarden/refusal"]["code"], code)
