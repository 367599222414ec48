name: send_email
version: 2.0.0
title: Send an email
description: Sends one plain-text email. The demo's upstream only pretends to.
tags: [messaging]
security_requirements:
  - data_retention: 30d
contract:
  input_schema:
    type: object
    required: [to, subject, text]
    additionalProperties: false
    properties:
      to: {type: string, format: email, description: The recipient's address.}
      subject: {type: string, minLength: 1, maxLength: 40, description: The subject line.}
      text: {type: string, minLength: 1, description: The message.}
      cc: {type: array, items: {type: string, format: email}, description: Who gets a copy.}
  output_schema:
    type: object
    required: [message_id]
    properties:
      message_id: {type: string}
  examples:
    - input: {to: someone@example.com, subject: Your parcel, text: It arrives tomorrow.}
      output: {message_id: 5f1c0a7e9b3d4c21}
execution:
  method: http_post
  endpoint: ${DEMO_URL}/email
  auth: {type: bearer_token, token_source: "env:DEMO_TOKEN"}
  side_effects: [sends_email]
