"""The links among Anthropic's blocks: a server's tool and its result, code and its calls, a citation and its source."""

from collections.abc import Iterator

from trimline.wire.dialects.parts import Json, as_text, documents_among, inner, objects_among
from trimline.wire.links import Links, links_of

_NUMBERED = {"document": "document_index", "search_result": "search_result_index"}  # and the field that cites each
_WEB_RESULT = "web_search_result"


def links_in(blocks: list[Json]) -> Links:
    defines = [block.get("id") for block in blocks if as_text(block.get("type")).endswith("_tool_use")]
    refers = [block.get("tool_use_id") for block in blocks if as_text(block.get("type")).endswith("_tool_result")]
    refers += [inner(block, "caller").get("tool_id") for block in blocks]

    within = list(_with_all_inside(blocks))
    numbered = [block for block in within if as_text(block.get("type")) in _NUMBERED]
    urls = [block.get("url") for block in within if block.get("type") == _WEB_RESULT]
    own_urls = set(map(as_text, urls))
    cited = [_source_of(citation) for block in blocks for citation in objects_among(block.get("citations"))]
    return links_of(
        defines,
        refers,
        offers=[*urls, *(block["type"] for block in numbered)],
        cites=[name for name in cited if as_text(name) not in own_urls],
        is_numbered=any(inner(block, "citations").get("enabled") for block in numbered),
        documents=documents_among(blocks),
    )


def _source_of(citation: Json) -> object:
    return next((kind for kind, field in _NUMBERED.items() if field in citation), citation.get("url"))


def _with_all_inside(blocks: list[Json]) -> Iterator[Json]:
    for block in blocks:
        yield block
        content = block.get("content")
        yield from _with_all_inside([content] if isinstance(content, dict) else objects_among(content))
