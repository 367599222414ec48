name: track_parcel
version: 1.1.0
title: 查快递
description: 根据运单号查询快递现在的位置，还要几天送到，以及由哪家快递公司承运。
tags: [logistics]
security_requirements: []
contract:
  input_schema:
    type: object
    required: [number]
    properties:
      number: {type: string, pattern: "^[A-Z]{2}[0-9]{6,12}$", description: 运单号，如 SF123456}
  output_schema:
    type: object
    required: [place, days_left]
    properties:
      place: {type: string}
      days_left: {type: integer}
      carrier: {type: string, description: 快递公司}
  examples:
    - query: SF123456 到哪儿了？
      input: {number: SF123456}
      output: {place: 杭州转运中心, days_left: 2, carrier: 示例快递}
execution:
  method: http_post
  endpoint: ${DEMO_URL}/v2/parcels/track
  auth: {type: bearer_token, token_source: "env:DEMO_TOKEN"}
  max_retries: 1
  side_effects: [reads_external_api]
