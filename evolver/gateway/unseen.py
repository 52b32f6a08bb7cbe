"""Bounds the input whose size a request does not show: files, and what the provider holds for it."""

import base64
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress

from evolver.gateway.documents import Object, as_object, every_object, objects_of
from evolver.types.base import Json

UNBOUNDED = 10**12
"""For what the gateway has not seen. The context window then bounds it."""
IMAGE_TOKENS = 50_000
"""The dearest known: eight tiles on gpt-4o-mini."""

_TOKENS_PER_PACKED_BYTE = 20
_MOST_UNPACKED_BYTES = 4 * 2**20
_EARLIER = ("previous_response_id", "previous_interaction_id", "conversation")
_OPAQUE = ("cachedContent", "cached_content", "mcp_servers", "continuation_token")
_IMAGES = ("image", "image_url", "input_image")
_FILES = ("file", "input_file", "document", "input_audio", "audio", "video", "container_upload")
_GEMINI_MEDIA = ("inlineData", "inline_data", "fileData", "file_data")
_PAGE = re.compile(rb"/Type\s{0,9}/Page\b")
_PACKED_OBJECTS = re.compile(rb"/ObjStm\b.{0,300}?stream\r?\n", re.DOTALL)


def unseen_tokens(body: Object, held: Mapping[str, int]) -> int:
    """`held` has the most tokens behind each id that the gateway has seen."""
    if _is_opaque(body):
        return UNBOUNDED
    tokens = sum(held.get(name, UNBOUNDED) for name in _held_ids(body))
    tokens += IMAGE_TOKENS * sum(map(_is_image, _parts(body)))
    return tokens + sum(_part_tokens(file, held) for file in _files(body))


def refers_to_more(body: Object) -> bool:
    """Whether it has a file, or uses something that the provider holds."""
    return _is_opaque(body) or bool(_held_ids(body)) or bool(list(_files(body)))


def file_tokens(data: bytes) -> int:
    """A PDF's page reaches the model as an image too."""
    if b"%PDF-" in data[:1024]:
        if pages := _pages(data):
            return pages * IMAGE_TOKENS
    else:
        with suppress(UnicodeDecodeError):
            return len(data.decode().encode())
    return IMAGE_TOKENS + _TOKENS_PER_PACKED_BYTE * len(data)


def id_of(value: Json) -> str:
    """A conversation is named by its id, or by an object that has it."""
    return str(as_object(value).get("id", value))


def _is_opaque(body: Object) -> bool:
    return any(body.get(name) for name in _OPAQUE) or isinstance(body.get("prompt"), dict)


def _held_ids(body: Object) -> list[str]:
    references = [part for part in _parts(body) if part.get("type") == "item_reference"]
    return [id_of(value) for value in (*map(body.get, _EARLIER), *references) if value]


def _parts(body: Object) -> Iterator[Object]:
    return every_object({key: value for key, value in body.items() if key != "tools"})


def _is_image(part: Object) -> bool:
    mime_type = part.get("mimeType") or part.get("mime_type")
    return part.get("type") in _IMAGES or (isinstance(mime_type, str) and mime_type.startswith("image/"))


def _files(body: Object) -> Iterator[Object]:
    """For each, the object that holds its content or its id."""
    for part in _parts(body):
        if part.get("type") in _FILES:
            yield as_object(part.get(part["type"])) or as_object(part.get("source")) or part
        media = objects_of([part.get(name) for name in _GEMINI_MEDIA])
        yield from (each for each in media if not _is_image(each))


def _part_tokens(file: Object, held: Mapping[str, int]) -> int:
    kind = str(file.get("mimeType") or file.get("mime_type"))
    data = file.get("file_data") or file.get("data")
    if file.get("type") in ("text", "content"):  # It is counted with the request's own text.
        return 0
    if not isinstance(data, str):
        return held.get(str(file.get("file_id")), UNBOUNDED)
    if "format" in file or kind.startswith("audio/"):  # Sound has fewer tokens than bytes.
        return 0
    encoded = data.rpartition(",")[2]
    try:
        return file_tokens(base64.b64decode(f"{encoded}==", altchars=b"-_"))
    except ValueError:
        return UNBOUNDED


def _pages(pdf: bytes) -> int:
    """0 if they cannot be counted."""
    pages, room = len(_PAGE.findall(pdf)), _MOST_UNPACKED_BYTES
    for packed in _PACKED_OBJECTS.finditer(pdf):
        try:
            objects = zlib.decompressobj().decompress(memoryview(pdf)[packed.end() :], room)
        except zlib.error:
            return 0
        room -= max(len(objects), 4096)
        if room <= 0:
            return 0
        pages += len(_PAGE.findall(objects))
    return pages
