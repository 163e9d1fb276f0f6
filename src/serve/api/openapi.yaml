# The router takes its routes from here. One without `security` needs a full token.
openapi: 3.1.0
info:
  title: Darter
  description: Models and cameras behind an API. Tokens are needed only if the server has --token-file.
security: [{token: []}]

x-anchors:
  - &open []
  - &inference [{token: []}, {inferenceToken: []}]
  - &named [{name: name, in: path, required: true, schema: {type: string}}]
  - &error {$ref: "#/components/responses/Error"}
  - &object {application/json: {schema: {type: object}}}
  - &stream {application/json: {schema: {$ref: "#/components/schemas/Stream"}}}

paths:
  /v1/models:
    get:
      operationId: listModels
      summary: The models that are loaded
      security: *inference
      responses:
        200:
          description: The models
          content:
            application/json:
              schema:
                type: object
                required: [models]
                properties: {models: {type: array, items: {$ref: "#/components/schemas/Model"}}}
        default: *error
  /v1/models/{name}:
    parameters: *named
    get:
      operationId: getModel
      summary: One model, with its labels
      security: *inference
      responses:
        200: {description: The model, content: {application/json: {schema: {$ref: "#/components/schemas/Model"}}}}
        default: *error
  /v1/models/{name}/predict:
    parameters: *named
    post:
      operationId: predict
      summary: Run the model on a picture file
      security: *inference
      parameters:
        - {name: min_score, in: query, description: Confidence threshold, schema: {type: number, minimum: 0, maximum: 1}}
        - {name: top_k, in: query, description: Maximum number of results, schema: {type: integer, minimum: 1}}
        - {name: classes, in: query, description: "The labels or ids to keep, with commas", schema: {type: string}}
        - {name: range, in: query, description: "LOW,HIGH or auto: the values for black and white", schema: {type: string}}
        - {name: background, in: query, description: Colour behind transparent pixels, schema: {type: string}}
      requestBody:
        required: true
        content:
          image/*: {}
          application/octet-stream: {}
          multipart/form-data:
            schema:
              type: object
              properties: {file: {type: string, format: binary}}
      responses:
        200:
          description: What `darter run` would print; a line for each page of a file that has several
          content:
            application/json: {schema: {$ref: "#/components/schemas/Result"}}
            application/x-ndjson: {}
            application/x-npy: {}
            image/png: {}
        default: *error

  /v1/streams:
    get:
      operationId: listStreams
      summary: The streams, and how each is doing
      responses:
        200:
          description: The streams
          content:
            application/json:
              schema:
                type: object
                required: [streams]
                properties: {streams: {type: array, items: {$ref: "#/components/schemas/Stream"}}}
        default: *error
  /v1/streams/{name}:
    parameters: *named
    get:
      operationId: getStream
      summary: One stream's entry, without its password
      responses:
        200: {description: The stream, content: *stream}
        default: *error
    put:
      operationId: putStream
      summary: Add or replace a stream
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/StreamEntry"}}}
      responses:
        200: {description: It was replaced, content: *stream}
        201: {description: It was added, content: *stream}
        default: *error
    delete:
      operationId: deleteStream
      summary: Remove a stream
      responses:
        204: {description: It has stopped}
        default: *error
  /v1/streams/{name}/results:
    parameters: *named
    get:
      operationId: followResults
      summary: The stream's results from now on, as server-sent events
      responses:
        200: {description: Each event's data is one result, content: {text/event-stream: {}}}
        default: *error
  /v1/streams/{name}/snapshot.jpg:
    parameters: *named
    get:
      operationId: getSnapshot
      summary: The newest frame, annotated
      parameters:
        - name: width
          in: query
          description: Shrink it by a whole factor, to no less than this width
          schema: {type: integer, minimum: 16}
      responses:
        200: {description: The picture, content: {image/jpeg: {}}}
        default: *error

  /v2:
    get:
      operationId: serverMetadata
      summary: The server's name, version and extensions of the Open Inference Protocol
      security: *inference
      responses: {200: {description: The server, content: *object}, default: *error}
  /v2/health/live:
    get:
      operationId: serverLive
      summary: Whether the server runs
      security: *open
      responses: {200: {description: It does, content: *object}, default: *error}
  /v2/health/ready:
    get:
      operationId: serverReady
      summary: Whether its models are loaded
      security: *open
      responses: {200: {description: They are, content: *object}, default: *error}
  /v2/repository/index:
    post:
      operationId: repositoryIndex
      summary: The models, as Triton lists them
      security: *inference
      responses:
        200: {description: The models, content: {application/json: {schema: {type: array}}}}
        default: *error
  /v2/models/{name}:
    parameters: *named
    get:
      operationId: modelMetadata
      summary: The model's inputs and outputs
      security: *inference
      responses: {200: {description: The model, content: *object}, default: *error}
  /v2/models/{name}/ready:
    parameters: *named
    get:
      operationId: modelReady
      summary: Whether the model is loaded
      security: *inference
      responses: {200: {description: It is, content: *object}, default: *error}
  /v2/models/{name}/config:
    parameters: *named
    get:
      operationId: modelConfig
      summary: Triton's model configuration, with the model's metadata among its parameters
      security: *inference
      responses: {200: {description: The configuration, content: *object}, default: *error}
  /v2/models/{name}/infer:
    parameters: *named
    post:
      operationId: infer
      summary: Run the model on tensors
      security: *inference
      parameters:
        - name: Inference-Header-Content-Length
          in: header
          description: The length of the JSON, if binary tensors follow it
          schema: {type: integer}
      requestBody:
        required: true
        content:
          application/octet-stream: {}
          application/json:
            schema:
              type: object
              required: [inputs]
              properties:
                id: {type: string}
                parameters: {type: object}
                inputs: &tensors {type: array, items: {$ref: "#/components/schemas/Tensor"}}
                outputs: {type: array, items: {type: object, required: [name]}}
      responses:
        200:
          description: The outputs
          content:
            application/octet-stream: {}
            application/json:
              schema:
                type: object
                required: [model_name, outputs]
                properties: {model_name: {type: string}, id: {type: string}, outputs: *tensors}
        default: *error

  /:
    get:
      operationId: page
      summary: The page for operators
      security: *open
      responses: {200: {description: The page, content: {text/html: {}}}, default: *error}
  /page.css:
    get:
      operationId: pageStyle
      summary: Its style
      security: *open
      responses: {200: {description: The style, content: {text/css: {}}}, default: *error}
  /page.js:
    get:
      operationId: pageScript
      summary: Its script
      security: *open
      responses: {200: {description: The script, content: {text/javascript: {}}}, default: *error}
  /openapi.json:
    get:
      operationId: description
      summary: This description
      security: *open
      responses: {200: {description: The description, content: *object}, default: *error}
  /metrics:
    get:
      operationId: metrics
      summary: Metrics for Prometheus
      responses: {200: {description: The metrics, content: {text/plain: {}}}, default: *error}
  /healthz:
    get:
      operationId: health
      summary: Whether results flow; a camera that is down does not count against that
      security: *open
      responses: {200: {description: They do, content: {text/plain: {}}}, default: *error}

components:
  securitySchemes:
    token: {type: http, scheme: bearer}
    inferenceToken: {type: http, scheme: bearer, description: A token that is marked for inference}
  responses:
    Error:
      description: What went wrong. After 429 and 503, try again later.
      content:
        application/json:
          schema: {type: object, required: [error], properties: {error: {type: string}}}
  schemas:
    Model:
      type: object
      required: [name, task, devices, status]
      properties:
        name: {type: string}
        task: {type: [string, "null"], description: Null if the model takes only tensors}
        devices: {type: array, items: {type: string}}
        labels: {type: array, items: {type: string}}
        status:
          type: object
          required: [state, rate, requests, refused, queued]
          properties:
            state: {const: ready}
            rate: {type: number, description: Requests a second}
            requests: {type: integer}
            refused: {type: integer}
            queued: {type: integer}
    Result:
      type: object
      description: The task adds its own members, such as detections or classes
      required: [source, frame, time, width, height]
      properties:
        source: {type: string}
        frame: {type: integer}
        time: {type: number}
        width: {type: integer}
        height: {type: integer}
    Tensor:
      type: object
      required: [name, datatype, shape]
      properties:
        name: {type: string}
        datatype: {type: string}
        shape: {type: array, maxItems: 8, items: {type: integer, minimum: 0}}
        parameters: {type: object}
        data: {type: array}
    Outlines:
      type: object
      description: By name, the points in the pixels of the picture as displayed
      additionalProperties:
        type: array
        minItems: 2
        items: {type: array, minItems: 2, maxItems: 2, items: {type: number}}
    StreamEntry:
      type: object
      required: [source]
      properties:
        source: {type: string, description: "A network stream, or a file under a folder of --media-folder"}
        model: {type: string, description: It may be left out if there is one model}
        lines: {$ref: "#/components/schemas/Outlines"}
        zones: {$ref: "#/components/schemas/Outlines"}
        snapshots: {type: boolean, description: Whether its events save snapshots}
    Stream:
      allOf: [{$ref: "#/components/schemas/StreamEntry"}]
      required: [name, status]
      properties:
        name: {type: string}
        status:
          type: object
          required: [state, rate, frames, dropped, reconnects, counts]
          properties:
            state: {enum: [connecting, up, down, ended, failed]}
            message: {type: string, description: Why it is down or has failed}
            rate: {type: number, description: Frames a second}
            frames: {type: integer}
            dropped: {type: integer}
            reconnects: {type: integer}
            counts: {type: object}
            device: {type: string}
            width: {type: integer}
            height: {type: integer}
