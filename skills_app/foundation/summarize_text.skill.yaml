name: summarize_text
version: 1.0.0
title: Summarize text
description: Shortens English or Chinese text, by a language model or by picking its main sentences. The summary is machine-made.
intent: summarize a long text (总结文本，生成摘要)
tier: foundation
tags: [foundation]
security_requirements:
  - network_access: The text is sent to the model at SUMMARY_API_URL, when an operator has set that.
contract:
  input_schema:
    type: object
    required: [text]
    additionalProperties: false
    properties:
      text: {type: string, minLength: 1, maxLength: 200000, pattern: "\\S", description: The text to summarize.}
      max_length: {type: integer, minimum: 10, maximum: 10000, default: 200, description: The most characters in the summary.}
  output_schema:
    type: object
    required: [summary, method, machine_generated]
    additionalProperties: false
    properties:
      summary: {type: string}
      method: {enum: [model, extractive]}
      machine_generated: {const: true}
      model: {type: string, examples: [a-chat-model]}
      note: {type: string, description: Why a model that is set was not used., examples: [The model gave no summary.]}
  examples:
    - input: {text: The bridge reopens on Monday. It rained all week. Repairs to the bridge took a year., max_length: 70}
      output: {summary: The bridge reopens on Monday. Repairs to the bridge took a year., method: extractive, machine_generated: true}
execution:
  method: python
  function: skills_app.foundation.summaries:summarize_text
  optional_env: [SUMMARY_API_URL, SUMMARY_API_KEY, SUMMARY_MODEL]
  timeout_ms: 60000
  max_retries: 1
  side_effects: [reads_external_api]
