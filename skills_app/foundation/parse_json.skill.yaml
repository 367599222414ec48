name: parse_json
version: 1.0.0
title: Parse JSON
description: Reads text as JSON, with or without a Markdown fence around it, or says where it is invalid.
intent: parse text as JSON (解析 JSON 文本)
tier: foundation
tags: [foundation]
security_requirements: []
contract:
  input_schema:
    type: object
    required: [text]
    additionalProperties: false
    properties:
      # Secrets inside text would slip past redaction, which goes by keys.
      text: {type: string, minLength: 1, description: The JSON text., x-sensitive: true}
  output_schema:
    type: object
    required: [value]
    additionalProperties: false
    properties:
      value: {type: [object, array, string, number, boolean, "null"]}
  examples:
    - {input: {text: '{"city": "Oslo"}'}, output: {value: {city: Oslo}}}
execution:
  method: python
  function: skills_app.foundation.json_text:parse_json
  side_effects: [none]
