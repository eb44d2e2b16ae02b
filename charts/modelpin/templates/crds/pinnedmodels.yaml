{{- if .Values.crds.install -}}
# Generated from crds/src by 'npm run crds'. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels: {{- include "modelpin.labels" . | nindent 4 }}
  annotations:
    # Deleting a CRD deletes every resource of its kind.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
  name: pinnedmodels.modelpin.dev
spec:
  group: modelpin.dev
  scope: Namespaced
  names:
    kind: PinnedModel
    listKind: PinnedModelList
    plural: pinnedmodels
    singular: pinnedmodel
    shortNames:
      - pm
    categories:
      - modelpin
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Model
          type: string
          jsonPath: .spec.model
        - name: Digest
          type: string
          jsonPath: .status.shortDigest
        - name: Window
          type: integer
          jsonPath: .spec.context.tokens
          priority: 1
        - name: Targets
          type: string
          jsonPath: .status.usableTargets
        - name: Ready
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].status
        - name: Delivered
          type: string
          jsonPath: .status.conditions[?(@.type=="Delivered")].status
          priority: 1
        - name: Converged
          type: string
          jsonPath: .status.conditions[?(@.type=="Converged")].status
          priority: 1
        - name: Status
          type: string
          jsonPath: .status.summary
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          description: A model name bound to exact weights, a context window and the backends that serve it.
          type: object
          properties:
            apiVersion:
              description: modelpin.dev/v1alpha1
              type: string
            kind:
              description: The kind of this resource.
              type: string
            metadata:
              type: object
            spec:
              type: object
              properties:
                model:
                  type: string
                  maxLength: 350
                  x-kubernetes-validations:
                    - rule: self.matches(r'^[A-Za-z0-9_]([A-Za-z0-9_.:/+-]*[A-Za-z0-9_.+-])?$')
                      message: must be a model name such as llama3.2:3b, with no spaces; a digest goes in the digest field
                    - rule: "!self.matches(r'(?i):([^:/]*-)?cloud$')"
                      message: "must be a local model: Ollama sends a name that ends in :cloud or -cloud to ollama.com"
                  description: What clients ask for, and what backends call it unless an entry says otherwise.
                digest:
                  description: "The digest of the model's manifest: 64 hex digits, with or without sha256:."
                  type: string
                  maxLength: 200
                  anyOf:
                    - enum:
                        - the whole 64-digit digest after sha256:, as 'modelpin pin' prints it, not the ID in 'ollama list'
                    - minimum: 1
                      maximum: 0
                      not:
                        enum:
                          - true
                          - false
                  x-kubernetes-validations:
                    - rule: self.matches(r'^([sS][hH][aA]256:)?[0-9a-fA-F]{64}$')
                      message: must be the whole digest, 64 hex digits, not the 12-character ID that 'ollama list' shows; 'modelpin pin MODEL --url URL' prints it
                alsoAccept:
                  default: []
                  description: Further digests, for rolling to a new one without downtime.
                  maxItems: 16
                  type: array
                  items:
                    type: string
                    maxLength: 200
                    anyOf:
                      - enum:
                          - the whole 64-digit digest after sha256:, as 'modelpin pin' prints it, not the ID in 'ollama list'
                      - minimum: 1
                        maximum: 0
                        not:
                          enum:
                            - true
                            - false
                    x-kubernetes-validations:
                      - rule: self.matches(r'^([sS][hH][aA]256:)?[0-9a-fA-F]{64}$')
                        message: must be the whole digest, 64 hex digits, not the 12-character ID that 'ollama list' shows; 'modelpin pin MODEL --url URL' prints it
                delivery:
                  description: "Has each gate fetch the pinned digest, and repair it. Unset: nothing is fetched or changed."
                  type: object
                  properties:
                    manifests:
                      default: []
                      description: The exact text of each digest's manifest, as 'modelpin pin' writes it with --lock or --weights.
                      maxItems: 64
                      type: array
                      items:
                        type: string
                        maxLength: 786432
                    repositories:
                      default: []
                      description: Where blobs that no peer has come from, in order. Each host must be in the operator's allowedRegistries.
                      maxItems: 16
                      type: array
                      items:
                        type: string
                        maxLength: 350
                        x-kubernetes-validations:
                          - rule: self.matches(r'^(https?:\/\/)?([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(\/[A-Za-z0-9_][A-Za-z0-9_.-]*)+$|^hf:\/\/([A-Za-z0-9_][A-Za-z0-9_.-]*\/[A-Za-z0-9_][A-Za-z0-9_.-]*)@([0-9a-f]{40})$')
                            message: "must be HOST/PATH with no tag or digest, such as registry.ollama.ai/library/llama3.2: the manifest says which version. For files on Hugging Face, write hf://ORG/REPO@COMMIT, with all 40 digits"
                    keep:
                      default: 1
                      description: How many earlier versions stay on disk, for a rollback.
                      type: integer
                      minimum: 0
                      maximum: 16
                    preload:
                      default: false
                      description: If true, the model is loaded once it holds, with the pin's window.
                      type: boolean
                aliases:
                  default: []
                  description: Other names that clients may ask for.
                  maxItems: 64
                  type: array
                  items:
                    type: string
                    maxLength: 350
                    x-kubernetes-validations:
                      - rule: self.matches(r'^[A-Za-z0-9_]([A-Za-z0-9_.:/+-]*[A-Za-z0-9_.+-])?$')
                        message: must be a model name such as llama3.2:3b, with no spaces; a digest goes in the digest field
                      - rule: "!self.matches(r'(?i):([^:/]*-)?cloud$')"
                        message: "must be a local model: Ollama sends a name that ends in :cloud or -cloud to ollama.com"
                default:
                  default: false
                  description: Serves the requests that name no model, such as /health.
                  type: boolean
                backends:
                  minItems: 1
                  maxItems: 32
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                        maxLength: 253
                        x-kubernetes-validations:
                          - rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                            message: "must be the name of an object in the same namespace: lower-case letters, digits, - and ."
                        description: An InferenceBackend in this namespace.
                      model:
                        description: "What this backend calls the model. Unset: spec.model."
                        type: string
                        maxLength: 350
                        x-kubernetes-validations:
                          - rule: self.matches(r'^[A-Za-z0-9_]([A-Za-z0-9_.:/+-]*[A-Za-z0-9_.+-])?$')
                            message: must be a model name such as llama3.2:3b, with no spaces; a digest goes in the digest field
                          - rule: "!self.matches(r'(?i):([^:/]*-)?cloud$')"
                            message: "must be a local model: Ollama sends a name that ends in :cloud or -cloud to ollama.com"
                      digest:
                        description: "The model's digest on this backend. Unset: spec.digest."
                        type: string
                        maxLength: 200
                        anyOf:
                          - enum:
                              - the whole 64-digit digest after sha256:, as 'modelpin pin' prints it, not the ID in 'ollama list'
                          - minimum: 1
                            maximum: 0
                            not:
                              enum:
                                - true
                                - false
                        x-kubernetes-validations:
                          - rule: self.matches(r'^([sS][hH][aA]256:)?[0-9a-fA-F]{64}$')
                            message: must be the whole digest, 64 hex digits, not the 12-character ID that 'ollama list' shows; 'modelpin pin MODEL --url URL' prints it
                      alsoAccept:
                        description: "Further digests on this backend. Unset: spec.alsoAccept, or none if digest is set here."
                        maxItems: 16
                        type: array
                        items:
                          type: string
                          maxLength: 200
                          anyOf:
                            - enum:
                                - the whole 64-digit digest after sha256:, as 'modelpin pin' prints it, not the ID in 'ollama list'
                            - minimum: 1
                              maximum: 0
                              not:
                                enum:
                                  - true
                                  - false
                          x-kubernetes-validations:
                            - rule: self.matches(r'^([sS][hH][aA]256:)?[0-9a-fA-F]{64}$')
                              message: must be the whole digest, 64 hex digits, not the 12-character ID that 'ollama list' shows; 'modelpin pin MODEL --url URL' prints it
                      priority:
                        description: Replaces the backend's priority, for this model.
                        type: integer
                        minimum: 0
                        maximum: 2147483647
                      weight:
                        description: Replaces the backend's weight, for this model.
                        type: integer
                        minimum: 1
                        maximum: 1000000
                      runnerOptions:
                        description: "Ollama only: merged over the backend's, for this model."
                        type: object
                        properties:
                          num_batch:
                            type: integer
                            minimum: 1
                            maximum: 2147483647
                            description: How many tokens of a prompt are evaluated at once.
                          num_gpu:
                            type: integer
                            minimum: -1
                            maximum: 2147483647
                            description: How many layers go to the GPU. 0 is the CPU alone; -1 lets Ollama choose.
                          main_gpu:
                            type: integer
                            minimum: 0
                            maximum: 2147483647
                            description: Which GPU is the main one, from 0.
                          use_mmap:
                            type: boolean
                            description: Whether the weights are mapped into memory rather than read.
                          num_thread:
                            type: integer
                            minimum: 0
                            maximum: 2147483647
                            description: How many CPU threads compute. 0 lets Ollama choose.
                          draft_num_predict:
                            type: integer
                            minimum: 0
                            maximum: 2147483647
                            description: How many tokens are drafted at a time in speculative decoding.
                      presetOptions:
                        description: "LlamaServer only: merged over the backend's, for this model."
                        type: object
                        additionalProperties:
                          type: string
                          maxLength: 512
                          pattern: ^[!-"$-:<-~]([ -"$-:<-~]*[!-"$-:<-~])?$
                          anyOf:
                            - enum:
                                - text in quotes, such as 'on' or '99'
                            - minimum: 1
                              maximum: 0
                              not:
                                enum:
                                  - true
                                  - false
                        x-kubernetes-validations:
                          - rule: size(self) <= 64
                            message: must have at most 64 entries
                      unverified:
                        default: false
                        description: Use this backend with no digest check. OpenAI, JsonLines, and LlamaServer with no gate need it.
                        type: boolean
                    required:
                      - name
                    x-kubernetes-validations:
                      - rule: "!self.unverified || !(has(self.digest) || has(self.alsoAccept) && size(self.alsoAccept) > 0)"
                        message: "an unverified backend is checked against no digest: remove its digests, or unverified"
                  description: The backends that serve this model. For a canary, list one again under another model name.
                spillover:
                  default: WhenDown
                  description: "When a later priority is used: only when the earlier ones are down, or also when they are full."
                  type: string
                  enum:
                    - WhenDown
                    - WhenBusy
                context:
                  type: object
                  properties:
                    tokens:
                      type: integer
                      minimum: 4
                      maximum: 2147483647
                      description: The window, for prompt and output together. Sent as num_ctx with every request.
                    maxOutputTokens:
                      description: "The most output that a request may ask for. Unset: tokens."
                      type: integer
                      minimum: 1
                      maximum: 2147483647
                    defaultOutputTokens:
                      description: "The output limit of a request that gives none. Unset: maxOutputTokens, or under Conservative what the prompt leaves."
                      type: integer
                      minimum: 1
                      maximum: 2147483647
                    admission:
                      default: Exact
                      description: "Exact: the runtime's tokenizer refuses an overflow. Conservative: each byte counts as a token."
                      type: string
                      enum:
                        - Exact
                        - Conservative
                    templateReserve:
                      default: 1024
                      description: Under Conservative, tokens set aside for the model's template and its own system prompt.
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                    overflowErrors:
                      default: Http413
                      description: "Http413: an overflow is a 413. Native: it has the status and shape that each API's own provider uses."
                      type: string
                      enum:
                        - Http413
                        - Native
                    truncateEmbeddings:
                      default: false
                      description: If true, an embedding input that is too long is cut, and the reply says which.
                      type: boolean
                  required:
                    - tokens
                  x-kubernetes-validations:
                    - rule: "!has(self.maxOutputTokens) || self.maxOutputTokens <= self.tokens"
                      message: "must be at most context.tokens, as output shares the window with the prompt: lower it, or raise tokens"
                      fieldPath: .maxOutputTokens
                    - rule: "!has(self.defaultOutputTokens) || self.defaultOutputTokens <= (has(self.maxOutputTokens) ? self.maxOutputTokens : self.tokens)"
                      message: "must be at most context.maxOutputTokens and context.tokens: lower it, or raise them"
                      fieldPath: .defaultOutputTokens
                    - rule: self.admission != 'Conservative' || self.templateReserve < self.tokens
                      message: "must be below context.tokens, or no prompt fits: set it (1024 by default) to what the template needs"
                      fieldPath: .templateReserve
                  description: The context window, and how a prompt is held to it.
                defaults:
                  description: Sampling options, used where the request has none.
                  type: object
                  properties:
                    temperature:
                      description: Higher is more varied; 0 always takes the likeliest token.
                      type: number
                      minimum: -1000000
                      maximum: 1000000
                    top_k:
                      description: Sample among this many of the likeliest tokens.
                      type: integer
                      minimum: -9007199254740991
                      maximum: 9007199254740991
                    top_p:
                      description: Sample among the likeliest tokens that add up to this probability.
                      type: number
                      minimum: -1000000
                      maximum: 1000000
                    min_p:
                      description: Leave out tokens less likely than this share of the likeliest.
                      type: number
                      minimum: -1000000
                      maximum: 1000000
                    typical_p:
                      description: Locally typical sampling; 1 turns it off.
                      type: number
                      minimum: -1000000
                      maximum: 1000000
                    repeat_last_n:
                      description: How many tokens back the penalties look.
                      type: integer
                      minimum: -9007199254740991
                      maximum: 9007199254740991
                    repeat_penalty:
                      description: Divides the score of repeated tokens; 1 turns it off.
                      type: number
                      minimum: -1000000
                      maximum: 1000000
                    presence_penalty:
                      description: Lowers the score of tokens that have occurred.
                      type: number
                      minimum: -1000000
                      maximum: 1000000
                    frequency_penalty:
                      description: Lowers the score of tokens by how often they have occurred.
                      type: number
                      minimum: -1000000
                      maximum: 1000000
                    seed:
                      description: Makes sampling repeatable.
                      type: integer
                      minimum: -9007199254740991
                      maximum: 9007199254740991
                    stop:
                      description: Texts that end the answer.
                      type: array
                      items:
                        type: string
                keepAlive:
                  description: "How long the model stays loaded: a duration, or seconds; -1 is for ever. Replaces the request's."
                  anyOf:
                    - type: integer
                    - type: string
                  x-kubernetes-validations:
                    - rule: type(self) == int || self == '-1' || self == '0' || self.matches(r'^-?([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$')
                      message: must be a duration such as 30m, or a whole number of seconds; -1 keeps the model loaded
                  x-kubernetes-int-or-string: true
                allowUnload:
                  default: false
                  description: If true, a client may unload the model.
                  type: boolean
                timeout:
                  default: 20m
                  description: The limit on a whole request, the queue and every attempt included.
                  type: string
                  maxLength: 64
                  anyOf:
                    - enum:
                        - a duration with its unit, such as 30s or 5m
                    - minimum: 1
                      maximum: 0
                      not:
                        enum:
                          - true
                          - false
                  x-kubernetes-validations:
                    - rule: self.matches(r'^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$') && duration(self) >= duration('1ms') && duration(self) <= duration('168h')
                      message: must be a duration from 1ms to 168h, such as 30s, 5m or 1h30m
                queue:
                  description: Where requests wait while the backends are full. Past either limit they get a 429.
                  default: {}
                  type: object
                  properties:
                    size:
                      default: 64
                      description: How many requests may wait, per sidecar.
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                    timeout:
                      default: 5m
                      description: How long one may wait.
                      type: string
                      maxLength: 64
                      anyOf:
                        - enum:
                            - a duration with its unit, such as 30s or 5m
                        - minimum: 1
                          maximum: 0
                          not:
                            enum:
                              - true
                              - false
                      x-kubernetes-validations:
                        - rule: self.matches(r'^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$') && duration(self) >= duration('1ms') && duration(self) <= duration('168h')
                          message: must be a duration from 1ms to 168h, such as 30s, 5m or 1h30m
                consumers:
                  description: Other namespaces that get this model, if its own is in the operator's sharedNamespaces.
                  default: {}
                  type: object
                  properties:
                    namespaceSelector:
                      description: "Selects namespaces by label. Empty: all of them."
                      default: {}
                      type: object
                      properties:
                        matchLabels:
                          description: Labels that must all be present.
                          type: object
                          additionalProperties:
                            type: string
                            maxLength: 63
                            anyOf:
                              - enum:
                                  - a label value in quotes, such as 'true' or '1'
                              - minimum: 1
                                maximum: 0
                                not:
                                  enum:
                                    - true
                                    - false
                        matchExpressions:
                          description: Requirements that must all hold.
                          maxItems: 64
                          type: array
                          items:
                            type: object
                            properties:
                              key:
                                type: string
                                minLength: 1
                                maxLength: 317
                                description: The label.
                              operator:
                                type: string
                                enum:
                                  - In
                                  - NotIn
                                  - Exists
                                  - DoesNotExist
                                description: How the label relates to the values.
                              values:
                                description: For In and NotIn.
                                maxItems: 256
                                type: array
                                items:
                                  type: string
                                  maxLength: 63
                                  anyOf:
                                    - enum:
                                        - a label value in quotes, such as 'true' or '1'
                                    - minimum: 1
                                      maximum: 0
                                      not:
                                        enum:
                                          - true
                                          - false
                            required:
                              - key
                              - operator
                            x-kubernetes-validations:
                              - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                                message: In and NotIn need values; Exists and DoesNotExist take none
              required:
                - model
                - backends
                - context
              x-kubernetes-validations:
                - rule: "self.backends.all(a, self.backends.exists_one(b, a.name == b.name && (has(a.model) ? a.model : self.model) == (has(b.model) ? b.model : self.model)))"
                  message: must name each backend once, or each time with another model
                  fieldPath: .backends
                - rule: has(self.digest) || self.backends.all(b, has(b.digest) || b.unverified)
                  message: "is required: write the digest that 'modelpin pin MODEL --url URL' prints, here or on each backend; a backend that cannot report one needs unverified: true"
                  fieldPath: .digest
              description: The model, its digest and window, and where it runs.
            status:
              default:
                observedGeneration: -1
              type: object
              properties:
                observedGeneration:
                  default: -1
                  description: The generation that this status describes.
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                conditions:
                  description: "Ready: it can serve. Degraded: some part cannot. Reconciling: this generation is not yet in force. Stalled: it is not, and needs an edit or has made no progress for two minutes. Delivered: every consumer's routing table is written. Converged: every replica has the pinned digest."
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - type
                  type: array
                  items:
                    type: object
                    properties:
                      type:
                        type: string
                        description: Ready, Degraded, Stalled, Reconciling, Delivered or, on a pin with delivery, Converged.
                      status:
                        type: string
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                        description: Whether the condition holds.
                      reason:
                        type: string
                        description: The cause, in one word.
                      message:
                        type: string
                        description: The cause, in a sentence.
                      observedGeneration:
                        description: The generation that this was judged on.
                        type: integer
                        minimum: -9007199254740991
                        maximum: 9007199254740991
                      lastTransitionTime:
                        type: string
                        format: date-time
                        description: When the status last changed.
                    required:
                      - type
                      - status
                      - reason
                      - message
                      - lastTransitionTime
                undeliveredIn:
                  description: The namespaces whose tables are unwritten or have no room for it. At most 16, its own first.
                  type: array
                  items:
                    type: string
                summary:
                  description: What is wrong and where, in one line; or that nothing is.
                  type: string
                shortDigest:
                  description: The pinned digest as 'ollama list' shows it.
                  type: string
                usableTargets:
                  description: Usable backends out of all, such as 1/2.
                  type: string
                targets:
                  description: The model on each of spec.backends.
                  type: array
                  items:
                    type: object
                    properties:
                      usable:
                        type: boolean
                        description: Whether requests can be served here.
                      reason:
                        type: string
                        description: The cause, in one word.
                      message:
                        type: string
                        description: The cause, in a sentence.
                      backend:
                        type: string
                        description: The InferenceBackend.
                      model:
                        description: The model's name on this backend.
                        type: string
                      pinnedDigests:
                        description: The digests accepted here. Absent if unverified.
                        type: array
                        items:
                          type: string
                      pinnedRuntime:
                        description: The backend's spec.runtimeVersion.
                        type: string
                      replicas:
                        description: What each server answered. At most 16 are listed, the unusable ones first.
                        type: array
                        items:
                          type: object
                          properties:
                            usable:
                              type: boolean
                              description: Whether requests can be served here.
                            reason:
                              type: string
                              description: The cause, in one word.
                            message:
                              type: string
                              description: The cause, in a sentence.
                            name:
                              type: string
                              description: The pod's name, or else the server's address.
                            runtime:
                              description: The version that it reports. llama-server's build 9222 is 9222.0.0.
                              type: string
                            digest:
                              description: The digest that it reports for the model.
                              type: string
                            gpuPercent:
                              description: How much of the model is in GPU memory. Absent unless it is loaded.
                              type: integer
                              minimum: -9007199254740991
                              maximum: 9007199254740991
                            peakGpuPercent:
                              description: The most that has been, in this generation. Absent if none.
                              type: integer
                              minimum: -9007199254740991
                              maximum: 9007199254740991
                          required:
                            - usable
                            - reason
                            - message
                            - name
                      delivery:
                        description: How far each replica is, also one that is not yet Ready. At most 16, the failed ones first.
                        type: array
                        items:
                          type: object
                          properties:
                            name:
                              type: string
                              description: The pod's name, or else the server's address.
                            state:
                              type: string
                              description: Converged, Delivering, Failed, Waiting, Unreachable or NotProbed.
                            message:
                              description: Why it is Waiting or Unreachable.
                              type: string
                            source:
                              description: Where its blobs come from, or last came from.
                              type: string
                            percent:
                              description: How much of the download is done, in steps of 5.
                              type: integer
                              minimum: -9007199254740991
                              maximum: 9007199254740991
                            bytesTotal:
                              description: The size of the download.
                              type: integer
                              minimum: -9007199254740991
                              maximum: 9007199254740991
                            error:
                              description: The last failure.
                              type: object
                              properties:
                                reason:
                                  type: string
                                  description: The cause, in one word.
                                message:
                                  type: string
                                  description: The cause, in a sentence.
                              required:
                                - reason
                                - message
                            kept:
                              description: The models that had the name and that delivery did not put there. At most 8, the largest first.
                              type: array
                              items:
                                type: object
                                properties:
                                  name:
                                    type: string
                                    description: Its name on the server.
                                  digest:
                                    type: string
                                    description: Its digest.
                                  bytes:
                                    description: Its size. Blobs that it shares with another model take no more room.
                                    type: integer
                                    minimum: -9007199254740991
                                    maximum: 9007199254740991
                                  remove:
                                    type: string
                                    description: The command that removes it, to be run in the server's container.
                                required:
                                  - name
                                  - digest
                                  - remove
                          required:
                            - name
                            - state
                    required:
                      - usable
                      - reason
                      - message
                      - backend
                warnings:
                  description: What deserves an edit, even if the model serves. At most 16.
                  type: array
                  items:
                    type: object
                    properties:
                      reason:
                        type: string
                        description: The cause, in one word.
                      message:
                        type: string
                        description: The cause, in a sentence.
                    required:
                      - reason
                      - message
              description: What the operator last saw.
          required:
            - spec
{{- end }}
