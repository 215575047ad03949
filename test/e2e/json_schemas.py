"""Random JSON Schemas, changes to them and payloads for them, for the property tests and the fuzzer."""

import copy
import re
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
NAMES = ["a", "b", "id", "tag", "x-1"]
PATTERNS = ["^a", "b$", "^x-", "^[a-z]+$", "\\d", "^.{2}$"]
STRINGS = [*NAMES, "", "ab", "é€", "12345", "😀"]
# Python divides floats, which is exact only for these fractions.
NUMBERS = [-10000, -2, -1, -0.5, 0, 0.25, 1, 1.0, 1.5, 2, 3, 4, 6, 10000, 10001, 2**40]
TYPES = ["object", "array", "string", "number", "integer", "boolean", "null"]

ONE_SCHEMA = ["items", "additionalItems", "unevaluatedItems", "contains", "propertyNames"]
ONE_SCHEMA += ["additionalProperties", "unevaluatedProperties", "not", "if", "then", "else"]
SCHEMA_LISTS = ["allOf", "anyOf", "oneOf", "prefixItems", "items"]
SCHEMA_MAPS = ["properties", "patternProperties", "dependentSchemas", "dependencies", "$defs"]
ONLY_2020 = {"prefixItems", "unevaluatedItems", "unevaluatedProperties", "minContains", "maxContains"}
ONLY_2020 |= {"dependentRequired", "dependentSchemas"}
ONLY_7 = {"additionalItems", "dependencies"}


def walk_subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    """The schema and every schema object in it."""
    if not isinstance(schema, dict):
        return
    yield schema
    for keyword, value in schema.items():
        if keyword in SCHEMA_MAPS:
            children = list(value.values())
        elif keyword in SCHEMA_LISTS and isinstance(value, list):
            children = value
        else:
            children = [value] if keyword in ONE_SCHEMA else []
        for child in children:
            yield from walk_subschemas(child)


class Generator:
    """Draws from a small set of names and values, so that payloads often match schemas."""

    def __init__(self, seed: int, draft_7: bool = False) -> None:
        self.random = Random(seed)
        self.draft_7 = draft_7

    def sample_items(self, items: list[Any], minimum: int = 1) -> list[Any]:
        return self.random.sample(items, self.random.randint(minimum, 3))

    def generate_value(self, depth: int = 2) -> Any:
        kind = self.random.randrange(6 if depth else 3)
        if kind == 3:
            return [self.generate_value(depth - 1) for _ in range(self.random.randrange(4))]
        if kind > 3:
            return {name: self.generate_value(depth - 1) for name in self.sample_items(NAMES, 0)}
        scalars: list[list[Any]] = [NUMBERS, STRINGS, [None, True, False]]
        return self.random.choice(scalars[kind])

    def build_keyword_factories(self, depth: int, is_nested: bool) -> dict[str, Callable[[], Any]]:
        """Return a value factory for each keyword. Only with is_nested (in an item or property) is "$ref" allowed."""
        choose = self.random.choice

        def generate_child() -> Any:
            return self.generate_subschema(depth - 1, True)

        def generate_in_place() -> Any:
            return self.generate_subschema(depth - 1, is_nested)

        factories: dict[str, Callable[[], Any]] = {
            "type": lambda: choose([choose(TYPES), self.sample_items(TYPES)]),
            "enum": lambda: [self.generate_value(1) for _ in range(3)],
            "const": lambda: self.generate_value(1),
            "multipleOf": lambda: choose([0.25, 0.5, 1, 2, 3]),
            "pattern": lambda: choose(PATTERNS),
            "uniqueItems": lambda: choose([True, False]),
            "required": lambda: self.sample_items(NAMES),
            "dependentRequired": lambda: {choose(NAMES): self.sample_items(NAMES)},
        }
        for bound in ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]:
            factories[bound] = lambda: choose(NUMBERS)
        for counted in ["Length", "Items", "Properties", "Contains"]:
            factories["min" + counted] = factories["max" + counted] = lambda: self.random.randrange(4)
        if is_nested:
            factories["$ref"] = lambda: choose(["#", "#/$defs/shared"])
        if depth > 0:
            factories |= dict.fromkeys(ONE_SCHEMA, generate_child) | dict.fromkeys(
                ["not", "if", "then", "else"], generate_in_place
            )
            factories |= dict.fromkeys(
                ["allOf", "anyOf", "oneOf"], lambda: [generate_in_place(), generate_in_place()]
            )
            factories["prefixItems"] = lambda: [generate_child(), generate_child()]
            factories["properties"] = lambda: {name: generate_child() for name in self.sample_items(NAMES)}
            factories["patternProperties"] = lambda: {choose(PATTERNS): generate_child()}
            factories["dependentSchemas"] = lambda: {choose(NAMES): generate_in_place()}
            factories["dependencies"] = lambda: {
                choose(NAMES): choose([generate_in_place(), self.sample_items(NAMES)])
            }
            if self.draft_7:
                factories["items"] = lambda: choose(
                    [[generate_child(), generate_child()], {"allOf": [generate_child()]}]
                )
        return {
            name: factory for name, factory in factories.items() if name not in self.get_foreign_keywords()
        }

    def get_foreign_keywords(self) -> set[str]:
        return ONLY_2020 if self.draft_7 else ONLY_7

    def generate_subschema(self, depth: int, is_nested: bool) -> Any:
        if self.random.random() < 0.12:
            return self.random.random() < 0.4
        factories = self.build_keyword_factories(depth, is_nested)
        keyword_groups = [
            "type enum const $ref allOf anyOf oneOf not",
            "type minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern",
            "if then else properties unevaluatedProperties",
            "type properties required additionalProperties patternProperties",
            "properties required allOf anyOf oneOf unevaluatedProperties dependentSchemas dependencies",
            "items prefixItems additionalItems unevaluatedItems contains maxContains anyOf",
            " ".join(factories),
        ]
        chosen = [name for name in self.random.choice(keyword_groups).split() if name in factories]
        self.random.shuffle(chosen)
        return {name: factories[name]() for name in chosen[: self.random.randint(1, 4)]}

    def schema(self) -> dict[str, Any]:
        root = self.generate_subschema(self.random.randint(1, 3), False)
        root = root if isinstance(root, dict) else {}
        root["$defs"] = {"shared": self.generate_subschema(1, False)}
        return root | ({"$schema": DRAFT_7} if self.draft_7 else {})

    def changed(self, schema: dict[str, Any]) -> dict[str, Any]:
        """A copy in which a keyword or two is added, replaced, renamed or removed."""
        result = copy.deepcopy(schema)
        for _ in range(self.random.randint(1, 2)):
            target = self.random.choice(list(walk_subschemas(result)))
            factories = self.build_keyword_factories(1, False)
            present = [name for name in target if name in factories]
            action = self.random.randrange(6) if present else 0
            name = self.random.choice(present if action else list(factories))
            if action == 1:
                del target[name]
            elif action == 2 and name in ("anyOf", "oneOf", "allOf"):
                target[self.random.choice(["anyOf", "oneOf"])] = target.pop(name)
            elif action in (3, 4) and name in SCHEMA_MAPS:
                target[name] |= factories[name]()
            else:
                target[name] = factories[name]()
        return result

    def payload(self, schema: Any, root: dict[str, Any], depth: int = 3) -> Any:
        """Return a value that is likely, but not certain, to be valid."""
        choose = self.random.choice
        if not isinstance(schema, dict) or depth == 0 or self.random.random() < 0.1:
            return self.generate_value(min(depth, 2))
        parts = [schema, *applied_in_place(schema, root, lambda branch: self.random.random() < 0.6)]
        merged = {name: value for part in parts for name, value in part.items()}
        if "const" in merged or "enum" in merged:
            return choose(merged.get("enum") or [merged.get("const")])
        if any(re.search("ropert|equired|epend", name) for name in merged) and self.random.random() < 0.9:
            known = {name: value for part in parts for name, value in part.get("properties", {}).items()}
            names = merged.get("required", []) + [name for name in known if self.random.random() < 0.7]
            names += self.sample_items(NAMES) if self.random.random() < 0.3 else []
            other = merged.get("additionalProperties")
            return {name: self.payload(known.get(name, other), root, depth - 1) for name in names}
        if any(re.search("tems|ontains", name) for name in merged):
            items = [merged.get("items"), merged.get("contains"), *merged.get("prefixItems", [])]
            return [self.payload(choose(items), root, depth - 1) for _ in range(self.random.randrange(4))]
        return self.generate_value(1)


def applied_in_place(schema: Any, root: dict[str, Any], keep: Callable[[Any], bool]) -> list[dict[str, Any]]:
    """The subschemas that may apply to the same value; of alternatives, only those that keep() allows."""
    if not isinstance(schema, dict):
        return []
    parts = [*schema.get("allOf", []), *filter(keep, schema.get("anyOf", []) + schema.get("oneOf", []))]
    parts += [schema.get(name) for name in ("if", "then", "else")]
    parts += [*schema.get("dependentSchemas", {}).values(), *schema.get("dependencies", {}).values()]
    if "$ref" in schema:
        target = root if schema["$ref"] == "#" else root["$defs"]["shared"]
        parts = [target] if "$schema" in root else [*parts, target]
    parts = [part for part in parts if isinstance(part, dict)]
    return parts + [inner for part in parts for inner in applied_in_place(part, root, keep)]
