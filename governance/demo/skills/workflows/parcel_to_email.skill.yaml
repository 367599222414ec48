name: parcel_to_email
version: 1.0.0
title: Email where a parcel is
description: Looks up a parcel, and emails where it is and when it will arrive.
tags: [logistics, messaging]
contract:
  input_schema:
    type: object
    required: [number, to]
    additionalProperties: false
    properties:
      number: {type: string, pattern: "^[A-Z]{2}[0-9]{6,12}$", description: "The tracking number, such as SF123456."}
      to: {type: string, format: email, description: The recipient's address.}
  output_schema:
    type: object
    required: [place, message_id]
    properties:
      place: {type: string}
      message_id: {type: string}
  examples:
    - input: {number: SF123456, to: someone@example.com}
      output: {place: 杭州转运中心, message_id: 5f1c0a7e9b3d4c21}
execution:
  method: workflow
  steps:
    - skill_id: track_parcel
      version: ^1.0.0
      input: {number: "{{ $.input.number }}"}
      output_key: parcel
    - skill_id: send_email
      version: ^1.0.0
      input:
        to: "{{ $.input.to }}"
        subject: "快递 {{ $.input.number }}"
        text: "包裹已到 {{ $.parcel.place }}，还有 {{ $.parcel.days_left }} 天送达。"
      output_key: email
  output: {place: "{{ $.parcel.place }}", message_id: "{{ $.email.message_id }}"}
