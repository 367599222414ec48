"""The starter manifests that `skillward new` writes. Each is valid without any edits."""

import re
from string import Template

_HEAD = """\
# yaml-language-server: $$schema=$schema_url
name: $quoted
version: 1.0.0
description: $description
tags: []
"""
_CONTRACT = """\
security_requirements: []     # such as [{user_consent: location}, {data_retention: 7d}]
contract:
  input_schema:
    type: object
    required: [name]
    additionalProperties: false
    properties:
      name: {type: string, minLength: 1, maxLength: 100, description: Whom to greet.}
"""
_GREETING = """\
  output_schema:
    type: object
    required: [greeting]
    properties:
      greeting: {type: string}
  examples:
    - {query: Say hello to Lin., input: {name: Lin}, output: {greeting: "Hello, Lin!"}}
"""
_BODIES = {
    "mock": f"""{_CONTRACT}{_GREETING}\
execution:
  method: mock     # It answers from its examples. For a real one: skillward new NAME --method http, python or sql
  side_effects: [none]
""",
    "http": f"""{_CONTRACT}{_GREETING}\
execution:
  method: http_get
  endpoint: $${{${{variable}}_URL}}/greetings/{{name}}
  # auth: {{type: bearer_token, token_source: "env:${{variable}}_TOKEN"}}
  max_retries: 2
  side_effects: [reads_external_api]     # any that does not start with reads_ makes it a write
""",
    "python": f"""{_CONTRACT}{_GREETING}\
execution:
  method: python
  function: $module:run
  side_effects: [none]
""",
    "sql": f"""{_CONTRACT}\
  output_schema:
    type: object
    required: [rows]
    properties:
      rows: {{type: array}}
  examples:
    - {{input: {{name: Lin}}, output: {{rows: [{{greeting: "Hello, Lin!"}}]}}}}
execution:
  method: sql
  endpoint: sql:$name
  statement: SELECT 'Hello, ' || :name || '!' AS greeting
  max_retries: 1
  side_effects: [reads_database]
""",
    "workflow": """\
contract:
  input_schema:
    type: object
    required: [price]
    properties:
      price: {type: number, minimum: 0, maximum: 1000000, description: The price before tax.}
  output_schema: {type: object, required: [total], properties: {total: {type: number}}}
  examples:
    - {input: {price: 100}, output: {total: 113}}
execution:
  method: workflow
  steps:
    - skill_id: calculate
      input: {expression: "{{ $$.input.price }} * 1.13"}
      output_key: taxed
  output: {total: "{{ $$.taxed.result }}"}
""",
}
_MODULE = """\
def run(input_data, context):
    if not input_data["name"].strip():
        context["refuse"]("The name is blank.", "Ask the user for their name.")
    return {"greeting": f"Hello, {input_data['name']}!"}
"""
METHODS = tuple(_BODIES)


def module_for(name: str) -> str:
    # The suffix keeps the module from shadowing one in the standard library.
    return f"{name.replace('-', '_')}_skill"


def variable_for(name: str) -> str:
    return name.replace("-", "_").upper()


def starter_files(name: str, method: str, schema_url: str) -> dict[str, str]:
    facts = {
        "name": name,
        "quoted": f'"{name}"' if re.fullmatch("true|false|null|yes|no|on|off", name) else name,
        "description": "Adds tax to a price." if method == "workflow" else "Greets a person by name.",
        "module": module_for(name),
        "variable": variable_for(name),
        "schema_url": schema_url,
    }
    manifest = {f"{name}.skill.yaml": Template(_HEAD + _BODIES[method]).substitute(facts)}
    return manifest | ({f"{module_for(name)}.py": _MODULE} if method == "python" else {})
