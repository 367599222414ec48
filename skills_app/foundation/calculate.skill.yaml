name: calculate
version: 1.0.0
title: Calculate
description: Works out an arithmetic expression exactly. It has + - * / // % ** and parentheses, and no names or functions.
intent: calculate an arithmetic expression (计算算式)
tier: foundation
tags: [foundation]
security_requirements: []
contract:
  input_schema:
    type: object
    required: [expression]
    additionalProperties: false
    properties:
      expression: {type: string, minLength: 1, maxLength: 1000, description: "Such as (2 + 3) * 4, or 2 ** 0.5 for a root."}
  output_schema:
    type: object
    required: [result]
    additionalProperties: false
    properties:
      result: {type: number}
  examples:
    - {query: What is 15% of 240?, input: {expression: 240 * 0.15}, output: {result: 36}}
execution:
  method: python
  function: skills_app.foundation.arithmetic:calculate
  side_effects: [none]
