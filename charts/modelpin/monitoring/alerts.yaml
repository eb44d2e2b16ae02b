# A plain Prometheus rule file. It expects the target labels `namespace` and `pod`, and on a gate also `gate`, as the
# PodMonitors set them. A gate has the sidecar's families too, so `gate=""` keeps a request from counting twice.
# critical: apps are failing, or changes have stopped. warning: the promises still hold, and someone should look today.
groups:
  - name: modelpin
    rules:
      # A caller's own mistakes, such as a prompt that is too long, count on neither side.
      - alert: ModelpinRequestsFailing
        expr: |
          sum by (namespace, model) (rate(modelpin_requests_total{gate="",outcome=~"busy|timeout|pin_mismatch|backend_error|backend_unavailable|credential_missing|credential_refused|certificate_untrusted|no_table|internal_error"}[5m]))
          /
          sum by (namespace, model) (rate(modelpin_requests_total{gate="",outcome=~"ok|busy|timeout|pin_mismatch|backend_error|backend_unavailable|credential_missing|credential_refused|certificate_untrusted|no_table|internal_error"}[5m]))
          > 0.05
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Requests are failing, after every backend was tried.
          description: >-
            {{ $value | humanizePercentage }} of the requests in {{ $labels.namespace }}{{ with $labels.model }} for
            {{ . }}{{ end }} fail. The log of the container modelpin in those pods says what happened on each backend.

      # A caller with a namespace has a sidecar, which may fail over, and reports above if it cannot. `busy` is left
      # out, since that is also how a gate tells a sidecar to try another.
      - alert: ModelpinGateFailing
        expr: |
          sum by (namespace, gate) (rate(modelpin_gate_requests_total{caller!~"namespace/.+",outcome=~"timeout|pin_mismatch|backend_error|backend_unavailable|no_table|internal_error"}[5m]))
          /
          sum by (namespace, gate) (rate(modelpin_gate_requests_total{caller!~"namespace/.+",outcome=~"ok|timeout|pin_mismatch|backend_error|backend_unavailable|no_table|internal_error"}[5m]))
          > 0.05
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Direct calls to a gate are failing.
          description: >-
            {{ $value | humanizePercentage }} of the direct calls to {{ $labels.namespace }}/{{ $labels.gate }} fail.
            The gate's log, in the server's pod, says why.

      - alert: ModelpinModelUnavailable
        expr: max by (model) (modelpin_operator_model_ready) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A pinned model cannot serve.
          description: PinnedModel {{ $labels.model }} is not Ready. `modelpin status` says why.

      - alert: ModelpinOperatorDown
        expr: absent(modelpin_operator_caches_synced == 1)
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: No operator is reconciling.
          description: >-
            No replica leads with its watches up, or none is scraped. Running pods keep serving, but changes to pins
            do not reach them, and with no replica ready, pods that opted in cannot be created.

      - alert: ModelpinGateMissing
        expr: max by (backend) (modelpin_operator_gate_problem{reason="NotGated"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A server that should have a gate is open to anyone.
          description: >-
            A replica of {{ $labels.backend }} has no gate. Restart its pod if that has the label modelpin.dev/gate,
            and otherwise add the label. `modelpin status` names the pod, and says which.

      - alert: ModelpinGateMislabelled
        expr: max by (backend) (modelpin_operator_gate_problem{reason="GateMislabelled"})
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A pod's gate label is wrong.
          description: >-
            Either there is no InferenceBackend {{ $labels.backend }}, or one of its pods has another name in its label
            modelpin.dev/gate. `modelpin status` names the pod. Correct the label, or create the backend.

      - alert: ModelpinGateHeldBack
        expr: max by (backend) (modelpin_operator_gate_problem{reason="GateHeldBack"})
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A rollout of a model server has stopped.
          description: >-
            A new pod of {{ $labels.backend }} runs a server outside runtimeVersion, and is not Ready. Change the image
            or runtimeVersion.

      - alert: ModelpinGateOutdated
        expr: max by (backend) (modelpin_operator_gate_problem{reason="GateOutdated"})
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Gates are of another release than the operator.
          description: Restart the pods of {{ $labels.backend }}, or run `modelpin inject` again if that added the gate.

      # The window outlasts `for`, so that one mismatch is enough: a tag that moved and moved back escapes the probes.
      - alert: ModelpinPinMismatch
        expr: |
          max by (model, backend) (modelpin_operator_model_drifted_replicas) > 0
          or
          max by (model, backend) (increase(modelpin_pin_mismatches_total[10m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A server is off its pin.
          description: >-
            {{ $labels.backend }} was found off the pin of {{ $labels.model }}, and gets no prompt while it is.
            `modelpin status` shows what is pinned beside what each replica holds.

      # Against the last day, and not by pod, so that it also fires for a server that came back with no GPU. A model
      # that never fitted is split a little differently at each load, so it counts only once none of it is left.
      - alert: ModelpinModelLeftGpu
        expr: |
          min by (model, backend) (modelpin_gpu_percent or modelpin_operator_model_gpu_percent) < 100
          and
          max by (model, backend) (max_over_time(modelpin_gpu_percent[1d]) or max_over_time(modelpin_operator_model_gpu_percent[1d])) == 100
          or
          min by (model, backend) (modelpin_gpu_percent or modelpin_operator_model_gpu_percent) == 0
          and
          max by (model, backend) (max_over_time(modelpin_gpu_percent[1d]) or max_over_time(modelpin_operator_model_gpu_percent[1d])) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A model that was on the GPU no longer is.
          description: >-
            {{ $labels.backend }} has only {{ $value }}% of {{ $labels.model }} in GPU memory, and answers slowly.
            Check the GPU and what else uses it, then unload the model. With minGpuPercent, requests fail over.

      # A long download alone is no failure. Failures have no label for the pin, so any on its gate counts. Retries back
      # off, so the window is long.
      - alert: ModelpinDeliveryFailing
        expr: |
          count by (namespace, gate, resource) (
            modelpin_gate_delivery_converged == 0
            and on (namespace, pod) increase(modelpin_gate_delivery_failures_total[12m]) > 0
          )
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A gate cannot deliver a pinned model.
          description: >-
            {{ $value }} replicas of {{ $labels.namespace }}/{{ $labels.gate }} keep failing to get the digest of
            {{ $labels.resource }}. `modelpin status` gives each one's last error.

      - alert: ModelpinRunnerStuck
        expr: max by (namespace, pod) (modelpin_runners_stuck) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A faulty runner could not be replaced.
          description: >-
            {{ $labels.namespace }}/{{ $labels.pod }} found a runner that is frozen or has lost its slots, and the
            server does not unload it. That pod's log names the model. Restart the server.

      # A caller that waits and gets no answer at all divides by zero, which is over any bound.
      - alert: ModelpinCallerWaiting
        expr: |
          sum by (namespace, gate, caller) (rate(modelpin_gate_queue_seconds_total[10m]))
          /
          sum by (namespace, gate, caller) (rate(modelpin_gate_requests_total{outcome="ok"}[10m]))
          > 30
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A caller waits long for its turn.
          description: >-
            {{ $labels.caller }} waits over 30 s for each answer of {{ $labels.namespace }}/{{ $labels.gate }}. The
            dashboard shows who uses the server. Change gate.priorities, or add a replica.

      - alert: ModelpinCallerRefused
        expr: sum by (namespace, gate, caller, outcome) (rate(modelpin_gate_requests_total{outcome=~"unauthorized|forbidden"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A gate keeps refusing a caller.
          description: >-
            {{ $labels.namespace }}/{{ $labels.gate }} keeps answering {{ $labels.outcome }} to {{ $labels.caller }}.
            Its log has the route, and an anonymous caller's address.

      - alert: ModelpinTableStale
        expr: |
          count by (namespace) (
            modelpin_table_last_reload_successful == 0
            or on (namespace, pod)
            (
              modelpin_table_info{gate=""}
              and on (namespace) label_replace(modelpin_operator_table_info, "namespace", "$1", "consumer", "(.+)")
              unless on (namespace, revision) label_replace(modelpin_operator_table_info, "namespace", "$1", "consumer", "(.+)")
            )
          )
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Sidecars or gates enforce an old table.
          description: >-
            {{ $value }} pods in {{ $labels.namespace }} have not taken up their current table, so a changed or
            revoked pin does not hold there. Look for "table refused" in their logs.

      - alert: ModelpinReconcileErrors
        expr: sum by (queue) (rate(modelpin_operator_reconcile_errors_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The operator keeps failing to reconcile.
          description: Its queue {{ $labels.queue }} has errors. Look for "reconcile failed" in the leader's log.

      - alert: ModelpinCertificateExpiring
        expr: min(modelpin_operator_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The webhook's certificate was not renewed.
          description: >-
            It expires in {{ $value | humanizeDuration }}, and pods that opted in then cannot be created. Renewal was
            due four months before its end: the leader's log says why it failed.
