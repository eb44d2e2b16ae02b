# The dashboard's rows, which templates/monitoring/dashboard.yaml lays out. `queries` maps a legend to its PromQL, in
# which APPS and MODELS stand for the matchers of the dashboard's filters. APPS takes either sidecars or gates, since a
# request may pass through both.
rows:
  - title: Requests
    panels:
      - title: Outcomes
        unit: reqps
        description: Requests that set out for a backend. Every outcome but ok and client_gone is an error code.
        queries:
          "{{outcome}}": sum by (outcome) (rate(modelpin_requests_total{APPS, MODELS}[$__rate_interval])) > 0
      - title: First token
        unit: s
        description: Streams only. Includes the queue, failed attempts and loading the model.
        queries:
          "{{model}} p50": histogram_quantile(0.5, sum by (model, le) (rate(modelpin_first_token_seconds_bucket{APPS, MODELS}[$__rate_interval])))
          "{{model}} p95": histogram_quantile(0.95, sum by (model, le) (rate(modelpin_first_token_seconds_bucket{APPS, MODELS}[$__rate_interval])))
      - title: Duration
        unit: s
        description: Whole answers only.
        queries:
          "{{model}} p50": histogram_quantile(0.5, sum by (model, le) (rate(modelpin_request_duration_seconds_bucket{APPS, MODELS}[$__rate_interval])))
          "{{model}} p95": histogram_quantile(0.95, sum by (model, le) (rate(modelpin_request_duration_seconds_bucket{APPS, MODELS}[$__rate_interval])))

  - title: Pins and backends
    panels:
      - title: Usable backends
        unit: percentunit
        description: The share of a model's backends that can serve it, by the operator's probes.
        queries:
          "{{model}}": max by (model) (modelpin_operator_model_usable_targets{MODELS} / clamp_min(modelpin_operator_model_targets{MODELS}, 1))
      - title: Off the pin
        unit: short
        description: Replicas that the operator finds drifted, and mismatches that requests meet each second.
        queries:
          "{{model}} on {{backend}}: replicas": max by (model, backend) (modelpin_operator_model_drifted_replicas{MODELS})
          "{{model}} on {{backend}}: mismatches": sum by (model, backend) (rate(modelpin_pin_mismatches_total{APPS, MODELS}[$__rate_interval]))
      - title: In GPU memory
        unit: percent
        description: The share of each loaded model, on the replica that has least. Only Ollama tells.
        queries:
          "{{model}} on {{backend}}": min by (model, backend) (modelpin_gpu_percent{APPS, MODELS} or modelpin_operator_model_gpu_percent{MODELS})
      - title: Failovers and failed attempts
        unit: ops
        description: Trouble that callers may never have seen.
        queries:
          "{{model}}: failovers": sum by (model) (rate(modelpin_failovers_total{APPS, MODELS}[$__rate_interval]))
          "{{backend}}: {{reason}}": sum by (backend, reason) (rate(modelpin_attempt_failures_total{APPS, MODELS}[$__rate_interval]))
      - title: Prompts too long
        unit: reqps
        description: Refused, where a bare Ollama would have cut them.
        queries:
          "{{model}}": sum by (model) (rate(modelpin_budget_refusals_total{APPS, MODELS}[$__rate_interval]))

  - title: Load
    panels:
      - title: Tokens a second
        unit: short
        description: Counted when an answer ends.
        queries:
          "{{backend}} {{kind}}": sum by (backend, kind) (rate(modelpin_tokens_total{APPS, MODELS}[$__rate_interval]))
      - title: Slots in use
        unit: percentunit
        description: Slots are per sidecar or gate, so this is the fullest one for each backend.
        queries:
          "{{backend}}": max by (backend) (modelpin_slots_in_use{APPS} / (modelpin_slots{APPS} > 0))
      - title: Waiting for a slot
        unit: short
        description: Requests and batch items.
        queries:
          "{{namespace}}": sum by (namespace) (modelpin_queue_depth{APPS})
      - title: Memory held
        unit: percentunit
        description: Bodies and unsent answers over their bound, in each namespace's fullest pod.
        queries:
          "{{namespace}}": max by (namespace) (modelpin_held_bytes{APPS} / modelpin_held_limit_bytes{APPS})

  - title: Callers, at the gates
    panels:
      - title: Who uses the GPU
        unit: short
        description: Slots held, on average. Counted when a request ends.
        queries:
          "{{caller}} on {{namespace}}/{{gate}}": sum by (namespace, gate, caller) (rate(modelpin_gate_server_seconds_total[$__rate_interval]))
      - title: Tokens a second, by caller
        unit: short
        description: Abandoned streams count too.
        queries:
          "{{caller}} {{kind}}": sum by (caller, kind) (rate(modelpin_gate_tokens_total[$__rate_interval]))
      - title: Requests, by caller
        unit: reqps
        description: A sidecar that finds one gate full and tries another leaves a busy here.
        queries:
          "{{caller}} {{outcome}}": sum by (caller, outcome) (rate(modelpin_gate_requests_total[$__rate_interval])) > 0

  - title: Callers and their models, at the gates
    panels:
      - title: Who uses which model
        unit: short
        description: Slots held, on average. Counted when a request ends.
        queries:
          "{{caller}} {{model}}": sum by (caller, model) (rate(modelpin_gate_model_server_seconds_total[$__rate_interval]))
      - title: Tokens a second, by caller and model
        unit: short
        description: Prompt and output together.
        queries:
          "{{caller}} {{model}}": sum by (caller, model) (rate(modelpin_gate_model_tokens_total[$__rate_interval]))
      - title: Today's quota used
        unit: percentunit
        description: Of a key's or a namespace's tokensPerDay, at the replica where it has used the most.
        queries:
          "{{caller}} on {{namespace}}/{{gate}}": max by (namespace, gate, caller) (modelpin_gate_quota_used_ratio)

  - title: Queues, at the gates
    panels:
      - title: Who waits
        unit: short
        description: Requests in the queue.
        queries:
          "{{caller}} on {{namespace}}/{{gate}}": sum by (namespace, gate, caller) (modelpin_gate_waiting)
      - title: Work lost by yielding
        unit: short
        description: Slots that ran requests which were then stopped for better ones, on average.
        queries:
          "{{caller}} on {{namespace}}/{{gate}}": sum by (namespace, gate, caller) (rate(modelpin_gate_yielded_seconds_total[$__rate_interval]))
      - title: Wait for each answer
        unit: s
        description: The mean. Counted when a request ends.
        queries:
          "{{caller}} on {{namespace}}/{{gate}}": sum by (namespace, gate, caller) (rate(modelpin_gate_queue_seconds_total[$__rate_interval])) / (sum by (namespace, gate, caller) (rate(modelpin_gate_requests_total{outcome="ok"}[$__rate_interval])) > 0)

  - title: Models, at the gates
    panels:
      - title: Replicas without the pinned digest
        unit: short
        description: Pins with delivery only. An accepted older version may still be serving.
        queries:
          "{{resource}} on {{namespace}}/{{gate}}": sum by (namespace, gate, resource) (1 - modelpin_gate_delivery_converged)
      - title: Downloads
        unit: Bps
        description: From other gates, and from registries.
        queries:
          "{{namespace}}/{{gate}} from {{source}}": sum by (namespace, gate, source) (rate(modelpin_gate_delivery_bytes_total[$__rate_interval]))
      - title: Repairs and failed deliveries
        unit: ops
        description: Repairs that go on mean that something keeps changing the model.
        queries:
          "{{model}} repaired": sum by (model) (rate(modelpin_gate_delivery_repairs_total[$__rate_interval]))
          "{{reason}}": sum by (reason) (rate(modelpin_gate_delivery_failures_total[$__rate_interval])) > 0

  - title: Delivery
    panels:
      - title: Pods by table
        unit: short
        description: A namespace's sidecars, or a backend's gates, have two revisions only while a change is on its way.
        queries:
          "{{namespace}} {{revision}}": count by (namespace, revision) (modelpin_table_info{APPS})
          "{{namespace}} refusing a table": sum by (namespace) (1 - modelpin_table_last_reload_successful{APPS})
      - title: Pods reviewed
        unit: ops
        description: By the webhook, on every replica.
        queries:
          "{{verdict}}": sum by (verdict) (rate(modelpin_operator_webhook_reviews_total[$__rate_interval]))
      - title: Certificate's remaining life
        unit: s
        description: It is renewed with four months left.
        queries:
          "{{pod}}": modelpin_operator_certificate_expiry_timestamp_seconds - time()

  - title: Operator
    panels:
      - title: Leadership
        unit: short
        description: Both should be 1.
        queries:
          leaders: sum(modelpin_operator_leader)
          in sync: sum(modelpin_operator_caches_synced)
      - title: Reconciles
        unit: ops
        description: Probes repeat; the other queues rest while nothing changes.
        queries:
          "{{queue}}": sum by (queue) (rate(modelpin_operator_reconciles_total[$__rate_interval]))
          "{{queue}} errors": sum by (queue) (rate(modelpin_operator_reconcile_errors_total[$__rate_interval]))
      - title: Reconcile time
        unit: s
        description: The 95th percentile.
        queries:
          "{{queue}}": histogram_quantile(0.95, sum by (queue, le) (rate(modelpin_operator_reconcile_duration_seconds_bucket[$__rate_interval])))
      - title: Waiting for a worker
        unit: short
        description: Names that are due.
        queries:
          "{{queue}}": sum by (queue) (modelpin_operator_queue_depth)
