name: air_quality
version: 1.0.0
title: Air quality
description: The current air quality index and main pollutant for a city.
intent: find out how clean the air in a city is
tags: [weather]
security_requirements:
  - data_retention: 7d
contract:
  input_schema:
    type: object
    required: [city]
    additionalProperties: false
    properties:
      city: {type: string, minLength: 2, description: The city's name., x-suggestion: Use the city's usual name.}
  output_schema:
    type: object
    required: [city, aqi]
    properties:
      city: {type: string}
      aqi: {type: integer}
      pollutant: {type: string}
  examples:
    - {query: "How is the air in Oslo?", input: {city: Oslo}, output: {city: Oslo, aqi: 21, pollutant: o3}}
execution:
  method: http_get
  endpoint: ${DEMO_URL}/air/{city}
  auth: {type: bearer_token, token_source: "env:DEMO_TOKEN"}
  timeout_ms: 5000
  max_retries: 2
  side_effects: [reads_external_api]
response:
  success_template: {data: "{{ .response.body.result }}"}
  error_template:
    error_message: "{{ .response.body.reason }}"
    suggestion: Try Oslo, Beijing, Shanghai, Nairobi or Lima.
