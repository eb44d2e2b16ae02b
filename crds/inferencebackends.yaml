# Generated from crds/src by 'npm run crds'. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inferencebackends.modelpin.dev
spec:
  group: modelpin.dev
  scope: Namespaced
  names:
    kind: InferenceBackend
    listKind: InferenceBackendList
    plural: inferencebackends
    singular: inferencebackend
    shortNames:
      - ib
    categories:
      - modelpin
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Protocol
          type: string
          jsonPath: .spec.protocol
        - name: Address
          type: string
          jsonPath: .status.address
          priority: 1
        - name: Priority
          type: integer
          jsonPath: .spec.priority
          priority: 1
        - name: Runtime
          type: string
          jsonPath: .status.runtime
        - name: Replicas
          type: string
          jsonPath: .status.usableReplicas
        - name: Ready
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].status
        - name: Delivered
          type: string
          jsonPath: .status.conditions[?(@.type=="Delivered")].status
          priority: 1
        - name: Status
          type: string
          jsonPath: .status.summary
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          description: "A server that runs models: where it is, which runtime it must be, and how much it takes."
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
                protocol:
                  default: Ollama
                  description: The API that the server speaks.
                  type: string
                  enum:
                    - Ollama
                    - OpenAI
                    - JsonLines
                    - LlamaServer
                service:
                  description: A Service in this namespace. With a headless one, each pod has its own slots and health.
                  type: object
                  properties:
                    name:
                      type: string
                      maxLength: 253
                      x-kubernetes-validations:
                        - rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                          message: "must be the name of an object in the same namespace: lower-case letters, digits, - and ."
                      description: The name of the Service.
                    port:
                      default: 11434
                      description: The port of the Service.
                      type: integer
                      minimum: 1
                      maximum: 65535
                  required:
                    - name
                url:
                  description: A server's URL, with any base path. Its host must match the operator's allowedHosts.
                  type: string
                  maxLength: 2048
                  x-kubernetes-validations:
                    - rule: self.matches(r'^https?:\/\/([A-Za-z0-9_][A-Za-z0-9_.-]*|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?(\/[A-Za-z0-9._~%/+-]*)?$')
                      message: must be a URL such as http://gpu-box.lan:11434, with no user, password, query or fragment
                socket:
                  description: A Unix socket in the consuming pod, under /run/modelpin/.
                  type: string
                  maxLength: 107
                  x-kubernetes-validations:
                    - rule: self.matches(r'^(\/[A-Za-z0-9_.@+-]+)+$')
                      message: must be an absolute path such as /run/modelpin/native.sock
                auth:
                  description: Sends the key NAMESPACE.NAME of the Secret modelpin-credentials in the calling pod's namespace.
                  type: object
                  properties:
                    type:
                      type: string
                      enum:
                        - Bearer
                        - Basic
                      description: Bearer sends a token. Basic sends user:password.
                  required:
                    - type
                tls:
                  description: How the server's certificate is checked. It makes a Service https, even if empty.
                  type: object
                  properties:
                    caBundle:
                      description: The CAs to trust, in PEM, in place of the public ones.
                      type: string
                      maxLength: 65536
                      x-kubernetes-validations:
                        - rule: self.matches(r'^(\s*-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----)+\s*$')
                          message: "must be PEM certificates and nothing else: no key, no comment, and not base64 of the whole"
                    serverName:
                      description: "The name that the certificate must have. Unset: the URL's host, or NAME.NAMESPACE.svc."
                      type: string
                      maxLength: 253
                      x-kubernetes-validations:
                        - rule: self.matches(r'^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$')
                          message: must be a DNS name such as gpu-box.lan, with no port
                priority:
                  default: 100
                  description: Lower goes first.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                weight:
                  default: 1
                  description: The share of requests among backends of equal priority.
                  type: integer
                  minimum: 1
                  maximum: 1000000
                suspend:
                  default: false
                  description: If true, it takes no new request; running ones finish.
                  type: boolean
                runtimeVersion:
                  description: "Ollama's version or llama-server's build, exact or a range. A server on another is off its pin. Unset: any."
                  type: string
                  maxLength: 100
                  anyOf:
                    - enum:
                        - "a version in quotes, such as '0.13.5' or '0.13': unquoted, YAML reads 0.10 as the number 0.1"
                    - minimum: 1
                      maximum: 0
                      not:
                        enum:
                          - true
                          - false
                  x-kubernetes-validations:
                    - rule: self.matches(r'^(v?(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})(-[A-Za-z][0-9A-Za-z-]*)?|\.[xX*])?|\.[xX*])? - v?(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})(-[A-Za-z][0-9A-Za-z-]*)?|\.[xX*])?|\.[xX*])?|([<>]=? ?|[=~^])?v?(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})(-[A-Za-z][0-9A-Za-z-]*)?|\.[xX*])?|\.[xX*])?( +([<>]=? ?|[=~^])?v?(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})(-[A-Za-z][0-9A-Za-z-]*)?|\.[xX*])?|\.[xX*])?)*)( *\|\| *(v?(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})(-[A-Za-z][0-9A-Za-z-]*)?|\.[xX*])?|\.[xX*])? - v?(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})(-[A-Za-z][0-9A-Za-z-]*)?|\.[xX*])?|\.[xX*])?|([<>]=? ?|[=~^])?v?(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})(-[A-Za-z][0-9A-Za-z-]*)?|\.[xX*])?|\.[xX*])?( +([<>]=? ?|[=~^])?v?(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})(\.(0|[1-9][0-9]{0,5})(-[A-Za-z][0-9A-Za-z-]*)?|\.[xX*])?|\.[xX*])?)*))*$')
                      message: must be a version such as '0.13.5', or a range such as '0.13.x' or '>=0.13.0 <0.25.0'
                concurrency:
                  description: "Requests at once, per address and over all its models: per sidecar, or behind a gate in all. Unset: 8, or at a gate the server's slots."
                  type: integer
                  minimum: 1
                  maximum: 2147483647
                gate:
                  description: The rules of the gate in each pod labelled modelpin.dev/gate with this backend's name.
                  type: object
                  properties:
                    callers:
                      default: Anyone
                      description: "Anyone, or Authenticated: only callers with a key, and sidecars in a pin's consumer namespaces."
                      type: string
                      enum:
                        - Anyone
                        - Authenticated
                    unpinned:
                      default: Refuse
                      description: "Refuse: only pins are served. Pass: other models, and their management, go through to Ollama."
                      type: string
                      enum:
                        - Refuse
                        - Pass
                    prune:
                      default: false
                      description: If true, the gate removes a model that it delivered, an hour after its pin has gone.
                      type: boolean
                    priorities:
                      default: []
                      description: Who goes first in the queue. The first match wins, and the rest have 100.
                      maxItems: 32
                      type: array
                      items:
                        type: object
                        properties:
                          priority:
                            type: integer
                            minimum: 0
                            maximum: 2147483647
                            description: Lower goes first.
                          namespaces:
                            default: []
                            description: The namespaces whose sidecars get it.
                            maxItems: 64
                            type: array
                            items:
                              type: string
                              minLength: 1
                              maxLength: 63
                          keys:
                            default: []
                            description: The keys that get it, by the names of their files.
                            maxItems: 64
                            type: array
                            items:
                              type: string
                              minLength: 1
                              maxLength: 63
                          preemptible:
                            description: If true, a request of theirs is stopped for a better one, and runs again later.
                            type: boolean
                        required:
                          - priority
                        x-kubernetes-validations:
                          - rule: size(self.namespaces) + size(self.keys) > 0
                            message: "matches no caller: list namespaces or keys"
                    limits:
                      description: What callers may use. The first match wins, and holds for each caller by itself.
                      maxItems: 32
                      type: array
                      items:
                        type: object
                        properties:
                          namespaces:
                            default: []
                            description: The namespaces whose sidecars it holds for.
                            maxItems: 64
                            type: array
                            items:
                              type: string
                              minLength: 1
                              maxLength: 63
                          keys:
                            default: []
                            description: The keys that it holds for. With no namespaces and no keys, it holds for every caller.
                            maxItems: 64
                            type: array
                            items:
                              type: string
                              minLength: 1
                              maxLength: 63
                          models:
                            description: "The only models that the caller may use or see. Others are 403. Unset: all."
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
                          maxRunning:
                            description: The caller's requests that run at once. Further requests wait.
                            type: integer
                            minimum: 1
                            maximum: 1024
                          tokensPerDay:
                            description: The caller's prompt and output tokens in a UTC day, at each gate. Further requests are 429.
                            type: integer
                            minimum: 1
                            maximum: 9007199254740991
                stallTimeout:
                  description: "The longest silence before an attempt fails, loading included. Unset: only the model's timeout."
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
                runnerOptions:
                  description: "Ollama only: how models are loaded here. Sent with every call, in place of a request's own."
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
                  description: "LlamaServer only: flags for each model that a router loads, such as n-gpu-layers: '99'."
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
                minGpuPercent:
                  default: 0
                  description: "Ollama only: a model with less of itself in GPU memory is off its pin, and requests fail over."
                  type: integer
                  minimum: 0
                  maximum: 100
                placement:
                  description: Free text, such as the node and GPU. Reported in provenance.
                  type: string
                  maxLength: 256
                servingConfiguration:
                  description: Free-form facts about how the server is set up. Reported in provenance; not checked.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                query:
                  description: "OpenAI only: query parameters added to each call."
                  type: object
                  additionalProperties:
                    type: string
                    maxLength: 1024
                    anyOf:
                      - enum:
                          - text in quotes, such as 'true' or '1'
                      - minimum: 1
                        maximum: 0
                        not:
                          enum:
                            - true
                            - false
                refusesOverflow:
                  description: "OpenAI only: the server rejects a prompt that is too long for it, as llama-server does."
                  type: boolean
              x-kubernetes-validations:
                - rule: "[has(self.service), has(self.url), has(self.socket)].exists_one(given, given)"
                  message: "needs exactly one of service, url and socket, such as service: {name: ollama, port: 11434}"
                - rule: self.protocol != 'JsonLines' || has(self.socket)
                  message: "JsonLines runs over a Unix socket: give socket, such as /run/modelpin/native.sock"
                  fieldPath: .protocol
                - rule: "!has(self.auth) || self.protocol != 'JsonLines'"
                  message: "is only for the protocols that use HTTP: remove it"
                  fieldPath: .auth
                - rule: "!has(self.tls) || has(self.service) || (has(self.url) && self.url.startsWith('https:'))"
                  message: needs a service, or a url that begins with https://
                  fieldPath: .tls
                - rule: "!has(self.runtimeVersion) || self.protocol == 'Ollama' || has(self.gate)"
                  message: "is only for protocol Ollama, and for LlamaServer with a gate: remove it"
                  fieldPath: .runtimeVersion
                - rule: "!has(self.runnerOptions) || self.protocol == 'Ollama'"
                  message: "is only for protocol Ollama: remove it, or set protocol: Ollama"
                  fieldPath: .runnerOptions
                - rule: "!has(self.minGpuPercent) || self.minGpuPercent == 0 || self.protocol == 'Ollama'"
                  message: "is only for protocol Ollama, as no other server tells how much of a model is in GPU memory: remove it"
                  fieldPath: .minGpuPercent
                - rule: "!has(self.gate) || self.protocol in ['Ollama', 'LlamaServer']"
                  message: "is only for protocols Ollama and LlamaServer: remove it, or set one of those"
                  fieldPath: .gate
                - rule: "!has(self.gate) || self.gate.unpinned != 'Pass' || self.protocol == 'Ollama'"
                  message: "takes unpinned: Pass only for protocol Ollama: pin each model of a llama-server"
                  fieldPath: .gate
                - rule: "!has(self.presetOptions) || self.protocol == 'LlamaServer' && has(self.gate)"
                  message: "is only for protocol LlamaServer with a gate: remove it, or set both"
                  fieldPath: .presetOptions
                - rule: "!has(self.query) || self.protocol == 'OpenAI'"
                  message: "is only for protocol OpenAI: remove it, or set protocol: OpenAI"
                  fieldPath: .query
                - rule: "!has(self.refusesOverflow) || self.protocol == 'OpenAI'"
                  message: "is only for protocol OpenAI: remove it, or set protocol: OpenAI"
                  fieldPath: .refusesOverflow
              description: Where the server is, and how it may be used.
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
                address:
                  description: What sidecars dial.
                  type: string
                usableReplicas:
                  description: Usable replicas out of all, such as 1/2.
                  type: string
                runtime:
                  description: The versions that its replicas report.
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
                      gated:
                        description: Whether a gate answered for it. Absent if no server did.
                        type: boolean
                    required:
                      - usable
                      - reason
                      - message
                      - name
                unpinned:
                  description: The models that take room behind a gate and are no longer pinned. At most 16, the largest first.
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
                      replica:
                        type: string
                        description: The pod's name, or else the server's address.
                    required:
                      - name
                      - digest
                      - remove
                      - replica
                warnings:
                  description: What deserves an edit, even if the backend serves.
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
