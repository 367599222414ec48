name: quote_shipping
version: 1.1.0
title: Quote shipping
description: The price of sending one parcel, by its weight.
tags: [logistics]
security_requirements:
  - data_retention: 7d
contract:
  input_schema:
    type: object
    required: [weight_kg]
    properties:
      weight_kg: {type: number, exclusiveMinimum: 0, maximum: 50, description: The parcel's weight in kilograms.}
  output_schema:
    type: object
    required: [price, quote_id, quoted_at]
    properties:
      price: {type: integer, description: In yuan.}
      quote_id: {type: string}
      quoted_at: {type: string, format: date-time}
  examples:
    - input: {weight_kg: 2}
      output: {price: 14, quote_id: 5f1c0a7e, quoted_at: "2027-01-04T09:30:00.000+00:00"}
  guarantees:
    - {name: above-minimum, holds: "output.price >= 12", message: The price is below the minimum charge of 12 yuan.}
execution:
  method: http_post
  endpoint: ${DEMO_URL}/v2/quotes
  auth: {type: bearer_token, token_source: "env:DEMO_TOKEN"}
  max_retries: 1
  side_effects: [reads_external_api]
