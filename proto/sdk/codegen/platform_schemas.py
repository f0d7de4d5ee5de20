"""Prints the part of an OpenAPI file that a platform needs, in the shape that generators do best with.

The file has one loose `Event`, and a `Callback` that is an intersection with a union. Here each kind of
either becomes a flat, named object, so that type checkers can narrow on `type` and demand fields.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

Schema = dict[str, Any]

PREFIX = "#/components/schemas/"
ROOTS = ["Accepted", "Callback", "CallbackAnswer", "Problem"]
VERDICT_FIELDS = ["suggestion", "accepted"]


def flattened(schemas: dict[str, Schema], *parts: Schema) -> Schema:
    """One object with the fields of all the parts."""
    flat: Schema = {"type": "object", "required": [], "properties": {}}
    for part in parts:
        if "$ref" in part:
            part = schemas[part["$ref"].removeprefix(PREFIX)]
        if "allOf" in part:
            part = flattened(schemas, *part["allOf"])
        flat["required"] += part.get("required", [])
        flat["properties"] |= part["properties"]
        if "description" in part:
            flat.setdefault("description", part["description"])
    return flat


def callbacks(schemas: dict[str, Schema]) -> dict[str, Schema]:
    _, common = schemas["Callback"]["allOf"]
    kinds = [flattened(schemas, body, common) for body in schemas["CallbackBody"]["oneOf"]]
    named = {kind["properties"]["type"]["enum"][0].title() + "Callback": kind for kind in kinds}
    named["Callback"] = {"oneOf": [{"$ref": PREFIX + name} for name in named]}
    named["Post"] = schemas["Post"]
    # The hub takes a key as a string or an integer, but always sends a string.
    narrowed: dict[str, Schema] = json.loads(
        json.dumps(named).replace(f'"$ref": "{PREFIX}Key"', '"type": "string"')
    )
    return narrowed


def arguments(schema: Schema, required: list[str], without: list[str]) -> Schema:
    """What a caller gives for one kind of event. The SDK adds `type`."""
    fields = {name: field for name, field in schema["properties"].items() if name not in ["type", *without]}
    for name in required:
        fields[name] = not_null(fields[name])
    always = [name for name in schema["required"] if name in fields]
    return {"type": "object", "required": always + required, "properties": fields}


def not_null(field: Schema) -> Schema:
    present: Schema = field["oneOf"][0] if "oneOf" in field else field | {"type": field["type"][0]}
    return present


def events(schemas: dict[str, Schema]) -> dict[str, Schema]:
    event = schemas["Event"]
    return {
        "NewComment": arguments(event, ["text"], without=VERDICT_FIELDS),
        "CommentEdit": arguments(event, ["id", "text"], without=VERDICT_FIELDS),
        "CommentDeletion": arguments(event, ["id"], without=["text", *VERDICT_FIELDS]),
        "Verdict": arguments(event, VERDICT_FIELDS, without=[]),
        "NewTrigger": arguments(schemas["Trigger"], [], without=[]),
    }


def reachable(schemas: dict[str, Schema], roots: list[str]) -> dict[str, Schema]:
    found: dict[str, Schema] = {}
    while roots:
        name = roots.pop()
        if name not in found:
            found[name] = schemas[name]
            roots += re.findall(rf"{PREFIX}(\w+)", json.dumps(schemas[name]))
    return dict(sorted(found.items()))


def open_free_objects(schemas: dict[str, Schema]) -> None:
    """Generators take an object without declared fields for an empty one."""
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            if "object" in field.get("type", []) and "properties" not in field:
                field["additionalProperties"] = True


def main() -> None:
    document = json.loads(Path(sys.argv[1]).read_bytes())
    schemas = document["components"]["schemas"]
    sent = events(schemas)
    needed = reachable(schemas | sent | callbacks(schemas), [*ROOTS, *sent])
    open_free_objects(needed)
    json.dump(document | {"paths": {}, "components": {"schemas": needed}}, sys.stdout)


if __name__ == "__main__":
    main()
