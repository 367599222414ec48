paths:
  /skills:
    get:
      operationId: list_callable_skills
      summary: List what this agent can call for this user
      tags: [agents]
      security: [{key: []}]
      parameters:
        - $ref: "#/components/parameters/User"
        - $ref: "#/components/parameters/UserToken"
        - $ref: "#/components/parameters/Consent"
        - {name: tags, in: query, description: Any of these comma-separated tags., schema: {type: string}}
        - {name: toolset, in: query, description: Only this toolset's members., schema: {type: string}}
        - name: kind
          in: query
          description: With `package`, `as` can only be `cards`.
          schema: {type: string, enum: [tool, resource, prompt, package], default: tool}
        - {name: category, in: query, schema: {type: string}}
        - {name: tier, in: query, schema: {type: string, enum: [foundation, domain, composite]}}
        - {name: status, in: query, schema: {type: string, enum: [staging, active]}}
        - {name: q, in: query, description: A sentence. The best match comes first., schema: {type: string, maxLength: 4000}}
        - name: as
          in: query
          description: "`cards` gives `skills`, `prompt` gives `prompt`, and a vendor gives `tools`."
          schema: {type: string, enum: [cards, prompt, openai, openai-responses, anthropic, gemini], default: cards}
        - {name: If-None-Match, in: header, description: The ETag of the list that is known., schema: {type: string}}
        - name: wait
          in: query
          description: With If-None-Match, seconds to wait for the list to change.
          schema: {type: integer, minimum: 0, maximum: 120, default: 0}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 200}}
        - {name: cursor, in: query, description: The `next` of the last page., schema: {type: string}}
      responses:
        "200":
          description: Each skill at the version that this user would get.
          content:
            application/json:
              schema:
                type: object
                required: [next]
                properties:
                  prompt: {type: string}
                  tools: {type: array, items: {type: object}, description: The vendor's `tools` argument.}
                  skills: {type: array, items: {$ref: "#/components/schemas/CallableSkill"}}
                  next: {type: [string, "null"]}
        "304": {description: The list has not changed.}
        default: {$ref: "#/components/responses/Failed"}
    post:
      operationId: register_manifest
      summary: Register a manifest or a package as a dev version, exactly as POST /api/v1/skills does
      tags: [skills]
      security: [{key: []}]
      parameters:
        - {name: version, in: query, description: "A package's. By default, metadata.version.", schema: {type: string, minLength: 1, maxLength: 200}}
      requestBody:
        content:
          application/zip: {schema: {type: string, format: binary}}
          application/yaml: {schema: {type: string}}
          application/json: {schema: {type: object}}
          multipart/form-data: {schema: {$ref: "#/components/schemas/UploadRequest"}}
      responses:
        "200":
          description: Nothing changed.
          content: {application/json: {schema: {$ref: "#/components/schemas/Version"}}}
        "201":
          description: It is registered.
          content: {application/json: {schema: {$ref: "#/components/schemas/Version"}}}
        default:
          description: A refusal or failure.
          content: {application/json: {schema: {$ref: "#/components/schemas/Outcome"}}}
  /skills/{name}:
    parameters:
      - $ref: "#/components/parameters/Name"
      - $ref: "#/components/parameters/User"
      - $ref: "#/components/parameters/UserToken"
      - $ref: "#/components/parameters/Consent"
    get:
      operationId: read_routed_contract
      summary: Read the contract of the version that this user is routed to
      <<: &contract
        tags: [agents]
        security: [{key: []}]
        responses:
          "200":
            description: The contract.
            content: {application/json: {schema: {$ref: "#/components/schemas/Contract"}}}
          default: {$ref: "#/components/responses/Failed"}
    post:
      operationId: call_routed_version
      summary: Call the version that this user is routed to
      <<: &call
        tags: [agents]
        security: [{key: []}]
        parameters:
          - name: X-Skill-Context-ID
            in: header
            required: true
            description: The agent's task. The same on each of its calls.
            schema: {type: string, minLength: 1, maxLength: 200}
          - name: X-Execution-Mode
            in: header
            description: A dry run makes every check and contacts no upstream.
            schema: {type: string, enum: [execute, dry-run]}
          - name: Idempotency-Key
            in: header
            description: New for each action, and the same on its retries. They get the first call's outcome.
            schema: {type: string, minLength: 1, maxLength: 255}
          - $ref: "#/components/parameters/MaxChars"
          - {name: Prefer, in: header, description: "`respond-async` answers 202 at once.", schema: {type: string}}
        requestBody:
          required: true
          description: The input, as the skill's `input_schema` describes it.
          content: {application/json: {schema: {type: object}}}
        responses: &replies
          "200":
            description: The result is in `data`.
            content: {application/json: {schema: {$ref: "#/components/schemas/Reply"}}}
          "202":
            description: The call has not ended. Collect it at `Location`.
            headers: {Location: {schema: {type: string}}}
            content: {application/json: {schema: {$ref: "#/components/schemas/Reply"}}}
          default: {$ref: "#/components/responses/Failed"}
  /skills/{name}/{version}:
    parameters:
      - $ref: "#/components/parameters/Name"
      - {name: version, in: path, required: true, schema: {type: string}}
      - $ref: "#/components/parameters/User"
      - $ref: "#/components/parameters/UserToken"
      - $ref: "#/components/parameters/Consent"
    get: {operationId: read_contract, summary: Read one version's contract, <<: *contract}
    post: {operationId: call_version, summary: Call one version, <<: *call}
  /skills/{name}/files:
    parameters: &package
      - $ref: "#/components/parameters/Name"
      - $ref: "#/components/parameters/User"
      - $ref: "#/components/parameters/UserToken"
      - $ref: "#/components/parameters/Consent"
      - {name: version, in: query, description: "By default, the one that this user is routed to.", schema: {type: string}}
    get:
      operationId: list_package_files
      summary: List a package's files
      tags: [agents]
      security: [{key: []}]
      responses:
        "200":
          description: The version, with each of its files.
          content:
            application/json:
              schema:
                type: object
                required: [name, version, digest, frontmatter, files]
                properties:
                  name: {type: string}
                  version: {type: string}
                  digest: {type: string}
                  frontmatter: {type: object}
                  files:
                    type: array
                    items:
                      type: object
                      required: [path, sha256, size, executable]
                      properties: {path: {type: string}, sha256: {type: string}, size: {type: integer}, executable: {type: boolean}}
        default: {$ref: "#/components/responses/Failed"}
  /skills/{name}/files/{path}:
    parameters: *package
    get:
      operationId: read_package_file
      summary: Download one file of a package. It is checked and recorded as a call
      tags: [agents]
      security: [{key: []}]
      parameters:
        - {name: path, in: path, required: true, description: It may have slashes., schema: {type: string}}
      responses:
        "200":
          description: The file's bytes.
          headers: &download {ETag: {schema: {type: string}}, X-Skill-Version: {schema: {type: string}}, X-Call-ID: {schema: {type: string}}}
          content: {"*/*": {schema: {type: string, format: binary}}}
        "202": &held
          description: The call has not ended. Once it has, repeat the request with the same Idempotency-Key.
          content: {application/json: {schema: {$ref: "#/components/schemas/Reply"}}}
        default: {$ref: "#/components/responses/Failed"}
  /skills/{name}/archive:
    parameters: *package
    get:
      operationId: read_package_archive
      summary: Download a whole package, as one call
      tags: [agents]
      security: [{key: []}]
      parameters:
        - {name: If-None-Match, in: header, description: "The digest of the version that is known, in quotes.", schema: {type: string}}
      responses:
        "200":
          description: The files, in a folder that has the package's name.
          headers: *download
          content: {application/zip: {schema: {type: string, format: binary}}}
        "202": *held
        "304": {description: "That is still this user's version, and they may still read it."}
        default: {$ref: "#/components/responses/Failed"}
  /calls/{id}:
    get:
      operationId: collect_call
      summary: Collect the reply of one's own call
      tags: [agents]
      security: [{key: []}]
      parameters:
        - {name: id, in: path, required: true, schema: {type: string, format: uuid}}
        - $ref: "#/components/parameters/User"
        - $ref: "#/components/parameters/UserToken"
        - $ref: "#/components/parameters/Consent"
        - name: wait
          in: query
          description: Seconds to wait for the call to end.
          schema: {type: integer, minimum: 0, maximum: 120, default: 0}
        - $ref: "#/components/parameters/MaxChars"
      responses: *replies
  /calls/{id}/result:
    get:
      operationId: read_result
      summary: Read on in the result of one's own call, or select from it
      tags: [agents]
      security: [{key: []}]
      parameters:
        - {name: id, in: path, required: true, schema: {type: string, format: uuid}}
        - $ref: "#/components/parameters/User"
        - $ref: "#/components/parameters/UserToken"
        - $ref: "#/components/parameters/Consent"
        - $ref: "#/components/parameters/MaxChars"
        - {name: cursor, in: query, description: The `next` of the last part., schema: {type: string}}
        - {name: select, in: query, description: A JMESPath expression., schema: {type: string, maxLength: 1000}}
      responses:
        "200":
          description: One part. The upstream is not called again.
          content:
            application/json:
              schema:
                type: object
                required: [data, next, continues, total_chars]
                properties:
                  data: {}
                  texts: {type: array, items: {type: string}, description: "After the data: an MCP tool's further texts."}
                  next: {type: [string, "null"]}
                  continues: {type: [string, "null"], description: The JSON Pointer of the value that this part goes on with.}
                  total_chars: {type: integer}
                  hint: {type: string, description: "If a selection gave null: what the result has."}
        "202":
          description: The call has not ended.
          content: {application/json: {schema: {$ref: "#/components/schemas/Reply"}}}
        default: {$ref: "#/components/responses/Failed"}
  /calls/{id}/cancel:
    post:
      operationId: cancel_call
      summary: Cancel one's own call, if it has not started
      tags: [agents]
      security: [{key: []}]
      parameters:
        - {name: id, in: path, required: true, schema: {type: string, format: uuid}}
        - $ref: "#/components/parameters/User"
        - $ref: "#/components/parameters/UserToken"
        - $ref: "#/components/parameters/Consent"
      responses:
        "200":
          description: It is cancelled, and will never be sent.
          content: {application/json: {schema: {$ref: "#/components/schemas/Reply"}}}
        default: {$ref: "#/components/responses/Failed"}
  /mcp:
    post:
      operationId: mcp
      summary: The same skills as MCP tools, resources and prompts, over Streamable HTTP
      tags: [agents]
      security: [{key: []}]
      parameters:
        - {name: tags, in: query, description: Offer only skills with one of these tags., schema: {type: string}}
        - {name: pin, in: query, description: Comma-separated name@version., schema: {type: string}}
        - {name: mode, in: query, schema: {type: string, enum: [list, search], default: list}}
        - {name: max_chars, in: query, description: The size budget of each result., schema: {type: integer, minimum: 1, maximum: 999999999}}
      requestBody: {required: true, description: A JSON-RPC message., content: {application/json: {schema: {type: object}}}}
      responses:
        "202": {description: It was a notification or an answer.}
        default:
          description: A JSON-RPC response, or a list of them for a batch. It is an event stream if progress or a question comes first.
          content: {application/json: {schema: {type: [object, array]}}, text/event-stream: {schema: {type: string}}}
  /mcp/{toolset}:
    post:
      operationId: mcp_toolset
      summary: The same as /mcp, for only the members of one toolset
      tags: [agents]
      security: [{key: []}]
      parameters:
        - {name: toolset, in: path, required: true, schema: {type: string}}
        - {name: tags, in: query, description: Offer only skills with one of these tags., schema: {type: string}}
        - {name: pin, in: query, description: Comma-separated name@version., schema: {type: string}}
        - {name: mode, in: query, schema: {type: string, enum: [list, search], default: list}}
        - {name: max_chars, in: query, description: The size budget of each result., schema: {type: integer, minimum: 1, maximum: 999999999}}
      requestBody: {required: true, description: A JSON-RPC message., content: {application/json: {schema: {type: object}}}}
      responses:
        "202": {description: It was a notification or an answer.}
        default:
          description: A JSON-RPC response, or a list of them for a batch. It is an event stream if progress or a question comes first.
          content: {application/json: {schema: {type: [object, array]}}, text/event-stream: {schema: {type: string}}}
  /metrics:
    get:
      operationId: read_metrics
      summary: Read the Prometheus metrics, with a metrics or auditor key
      tags: [health]
      security: [{key: []}]
      responses:
        "200": {description: The same from every process., content: {text/plain: {schema: {type: string}}}}
        default: {$ref: "#/components/responses/Failed"}
  /healthz:
    get:
      operationId: liveness
      summary: Whether the process is alive
      tags: [health]
      responses:
        "200": {description: It is.}
  /readyz:
    get:
      operationId: readiness
      summary: Whether calls can be served
      tags: [health]
      responses:
        "200": {description: They can.}
        "503": {description: "They cannot. `checks` says which part failed, and `causes` what is wrong with Redis or the disk."}
components:
  parameters:
    Name: {name: name, in: path, required: true, schema: {type: string}}
    MaxChars: {name: X-Max-Chars, in: header, description: "The size budget: a longer result is cut.", schema: {type: integer, minimum: 1, maximum: 999999999}}
    Consent:
      name: X-User-Consent-Token
      in: header
      description: Up to 50 tokens of one user, with commas between. They name the user and their consents.
      schema: {type: string}
    UserToken: {name: X-User-Token, in: header, description: "The user's JWT from the identity provider. It names the user, and proves it.", schema: {type: string}}
    User: {name: X-User-ID, in: header, description: "The end user. X-User-ID-Encoded takes it percent-encoded.", schema: {type: string, maxLength: 200}}
  responses:
    Failed:
      description: A refusal or failure. `suggestion` says what to do.
      content: {application/json: {schema: {$ref: "#/components/schemas/Reply"}}}
  schemas:
    Outcome:
      type: object
      required: [status_code, data, error_message, suggestion, error]
      properties:
        status_code: {type: integer, description: The same as the HTTP status.}
        data: {}
        error_message: {type: [string, "null"]}
        suggestion: {type: [string, "null"]}
        error:
          type: [object, "null"]
          required: [code, retryable, details]
          properties:
            code: {$ref: "#/components/schemas/ErrorCode"}
            retryable: {type: boolean}
            retry_after: {type: integer, description: Seconds.}
            details: {type: array, items: {type: object}}
    Reply:
      allOf:
        - $ref: "#/components/schemas/Outcome"
        - type: object
          required: [execution_metadata]
          properties:
            execution_metadata:
              type: object
              required: [call_id, context_id, skill_name, skill_version, executed_at, duration_ms, retry_count,
                         degraded, consumed_resources, audit_trail]
              properties:
                call_id: {type: string, format: uuid}
                context_id: {type: [string, "null"]}
                skill_name: {type: [string, "null"]}
                skill_version: {type: [string, "null"]}
                executed_at: {type: string, format: date-time}
                duration_ms: {type: integer}
                retry_count: {type: integer}
                degraded: {type: boolean, description: A fallback gave this outcome.}
                fallback: {type: object, description: "When degraded: its strategy and, for a skill, which call."}
                mock: {type: boolean, description: A mock made up this result or a part of it.}
                partial: {type: boolean, description: A query or an upstream behind this result gave only part of its data.}
                accepted: {type: boolean, description: "The upstream only accepted the request, and may not have done the work yet."}
                not_modified: {type: boolean, description: "The upstream answered 304, and so gave no data."}
                masked:
                  type: object
                  description: What rules have replaced with [REDACTED].
                  properties: {kinds: {type: array, items: {type: string}}, paths: {type: array, items: {type: string}}}
                truncated:
                  type: object
                  description: The result was cut to the size budget. `next` is the cursor of its following part.
                  properties: {total_chars: {type: integer}, next: {type: [string, "null"]}}
                response_headers:
                  type: object
                  description: The upstream's reply headers that the skill passes on.
                  additionalProperties: {type: string}
                output_mismatch:
                  type: array
                  description: Where `data` does not fit the output schema, or breaks a guarantee.
                  items:
                    type: object
                    required: [path, message]
                    properties:
                      path: {type: string}
                      message: {type: string}
                      guarantee: {type: string, description: The name of the guarantee that does not hold.}
                      step: {type: integer, description: "In a workflow: the step whose result it was."}
                      skill: {type: string, description: That step's skill.}
                cached_at: {type: string, format: date-time}
                settlement: {type: string, enum: [took_effect, no_effect], description: Of an unknown outcome.}
                consumed_resources: {type: object, additionalProperties: {type: number}}
                audit_trail:
                  type: array
                  items:
                    type: object
                    properties:
                      step: {type: string}
                      status: {type: string}
                      duration_ms: {type: integer}
                      start_ms: {type: integer, description: From the call's arrival.}
                      call_id: {type: string, format: uuid, description: Of a workflow's step or a dependency.}
                      error_code: {type: string, description: Why an attempt failed.}
                      upstream_status: {type: integer, description: The HTTP status that failed an attempt.}
                      failed_step: {type: integer, description: "The step that failed a workflow, whose skill is in `skill`."}
                      skill: {type: string}
                      step_unavailable: {type: boolean, description: "That step was switched off, withdrawn or changed."}
                      exception: {type: string, description: "The class of what a Python skill raised, at `raised_at`."}
                      raised_at: {type: string}
                state: {type: string, description: "On a 202: queued, running or awaiting_approval. On a cancellation: cancelled."}
                url: {type: string, description: "While it awaits approval: the page on which its user or another approver decides it."}
                dry_run: {type: boolean}
                needs_approval: {type: boolean, description: On a dry run.}
                estimate: {type: object, description: "On a dry run: duration_ms and consumed_resources."}
    CallableSkill:
      type: object
      required: [name, version, status, title, tags, card, input_schema, side_effects, consents]
      properties:
        name: {type: string}
        kind: {type: string, enum: [tool, resource, prompt, package]}
        uri: {type: string, description: A resource's URI or URI template.}
        mime_type: {type: string, description: A resource's media type. It may be empty.}
        version: {type: string}
        status: {type: string}
        forced: {type: boolean}
        mock: {type: boolean, description: It does nothing and makes up its results.}
        health: {type: string, enum: [ok, degraded]}
        title: {type: string}
        description: {type: string}
        tier: {type: string}
        category: {type: string}
        tags: {type: array, items: {type: string}}
        card: {type: string, description: The skill in one line for a prompt.}
        input_schema: {type: object}
        side_effects: {type: array, items: {type: string}}
        read_only: {type: boolean}
        consents: {type: array, items: {type: string}}
    Contract:
      allOf:
        - $ref: "#/components/schemas/CallableSkill"
        - type: object
          properties:
            digest: {type: string}
            intent: {type: string}
            output_schema: {type: [object, "null"]}
            examples: {type: array, items: {type: object}}
            guarantees: {type: array, items: {type: object}, description: "Each has `name`, `holds` and `message`."}
            idempotent: {type: boolean}
