// Half an hour of history for each case. A series is a function of the minute, and undefined while it is absent.
export const MINUTES = 30;

const DAY = 86_400;
const APP = 'namespace="apps",pod="chat-0"';
const OPERATOR = 'namespace="modelpin-system",pod="modelpin-0"';
const GATE = 'namespace="ai",pod="ollama-0",gate="gpu"';
const LEG = 'model="ai/qwen",backend="ai/gpu"';

const requests = (outcome) => `modelpin_requests_total{${APP},model="ai/qwen",outcome="${outcome}"}`;
const table = (revision) => `modelpin_table_info{${APP},revision="${revision}"}`;
const delivered = (revision) => `modelpin_operator_table_info{${OPERATOR},consumer="apps",revision="${revision}"}`;
const gated = (caller, outcome) => `modelpin_gate_requests_total{${GATE},caller="${caller}",outcome="${outcome}"}`;
const gateProblem = (reason) => `modelpin_operator_gate_problem{${OPERATOR},backend="ai/gpu",reason="${reason}"}`;
const QUEUED = `modelpin_gate_queue_seconds_total{${GATE},caller="key/laptop"}`;
const CONVERGED = `modelpin_gate_delivery_converged{${GATE},model="qwen:latest",resource="ai/qwen"}`;
const UNDELIVERED = `modelpin_gate_delivery_failures_total{${GATE},reason="DiskFull"}`;
const STUCK = `modelpin_runners_stuck{${GATE}}`;
const MISMATCHES = `modelpin_pin_mismatches_total{${APP},${LEG}}`;
const ON_GPU = `modelpin_gpu_percent{${APP},${LEG}}`;
const PROBED_ON_GPU = `modelpin_operator_model_gpu_percent{${OPERATOR},${LEG}}`;
const RELOADED = `modelpin_table_last_reload_successful{${APP}}`;
const SYNCED = `modelpin_operator_caches_synced{${OPERATOR}}`;
const READY = `modelpin_operator_model_ready{${OPERATOR},model="ai/qwen"}`;
const DRIFTED = `modelpin_operator_model_drifted_replicas{${OPERATOR},${LEG}}`;
const ERRORS = `modelpin_operator_reconcile_errors_total{${OPERATOR},queue="tables"}`;
const EXPIRY = `modelpin_operator_certificate_expiry_timestamp_seconds{${OPERATOR}}`;

const always = (value) => () => value;
const perMinute = (count) => (minute) => count * minute;
const changing = (at, before, after) => (minute) => (minute < at ? before : after);
const dip = (from, to) => (minute) => Number(minute < from || minute >= to);
const expiresIn = (days) => (_, start) => start + days * DAY;
const absent = always(undefined);

const WELL = {
  [requests('ok')]: perMinute(100),
  [requests('timeout')]: always(0),
  [table('one')]: always(1),
  [delivered('one')]: always(1),
  [MISMATCHES]: always(0),
  [RELOADED]: always(1),
  [SYNCED]: always(1),
  [READY]: always(1),
  [DRIFTED]: always(0),
  [ERRORS]: always(0),
  [EXPIRY]: expiresIn(200),
  [gated('key/laptop', 'ok')]: perMinute(10),
  [QUEUED]: perMinute(20),
  // A gate's table is never the one that the sidecars of its namespace have.
  [`modelpin_table_info{${GATE},revision="gate"}`]: always(1),
  [`modelpin_operator_table_info{${OPERATOR},consumer="ai",revision="one"}`]: always(1),
};

const NEW_TABLE = { [delivered('one')]: changing(2, 1, undefined), [delivered('two')]: changing(2, undefined, 1) };

/** Each is what happens, the alerts that must fire and no others, and the series that differ from all being well. */
export const ALERT_CASES = [
  ['all is well', [], {}],
  ['one request in 100 fails', [], { [requests('timeout')]: perMinute(1) }],
  ['callers send prompts that are too long', [], { [requests('context_exceeded')]: perMinute(100) }],
  ['requests fail for one minute', [], { [requests('timeout')]: changing(10, 0, 500) }],
  ['a backend restarts', [], { [READY]: dip(10, 13) }],
  ['the API server restarts', [], { [SYNCED]: dip(10, 13), [ERRORS]: changing(10, 0, 4) }],
  [
    'a new table takes two minutes',
    [],
    { ...NEW_TABLE, [table('one')]: changing(4, 1, undefined), [table('two')]: changing(4, undefined, 1) },
  ],
  [
    'sidecars fail over from a gate',
    [],
    {
      [gated('namespace/apps', 'pin_mismatch')]: perMinute(50),
      [gated('anonymous', 'busy')]: perMinute(50),
      [`modelpin_requests_total{${GATE},model="ai/qwen",outcome="busy"}`]: perMinute(50),
    },
  ],
  ['a wrong key is tried for a minute', [], { [gated('anonymous', 'unauthorized')]: changing(10, 0, 9) }],
  ['a runner is stuck for a minute', [], { [STUCK]: (minute) => Number(minute === 10) }],
  ['a runner stays stuck', ['ModelpinRunnerStuck'], { [STUCK]: changing(10, 0, 1) }],
  ['a burst is queued', [], { [QUEUED]: changing(10, 0, 9000) }],
  ['a long download fails once', [], { [CONVERGED]: always(0), [UNDELIVERED]: changing(5, 0, 1) }],
  ['a preload keeps failing', [], { [CONVERGED]: always(1), [UNDELIVERED]: perMinute(1) }],
  [
    'a delivery fails every five minutes',
    ['ModelpinDeliveryFailing'],
    { [CONVERGED]: always(0), [UNDELIVERED]: (minute) => Math.floor(minute / 5) },
  ],
  ['direct calls to a gate fail', ['ModelpinGateFailing'], { [gated('anonymous', 'no_table')]: perMinute(2) }],
  ['a caller waits a minute for each answer', ['ModelpinCallerWaiting'], { [QUEUED]: perMinute(600) }],
  ['a caller waits and is never answered', ['ModelpinCallerWaiting'], { [gated('key/laptop', 'ok')]: always(0) }],
  ['an app has no key', ['ModelpinCallerRefused'], { [gated('anonymous', 'unauthorized')]: perMinute(1) }],
  [
    'a gate finds overwritten weights',
    ['ModelpinPinMismatch'],
    { [`modelpin_pin_mismatches_total{${GATE},${LEG}}`]: changing(10, 0, 1) },
  ],
  [
    'a gate refuses its table',
    ['ModelpinTableStale'],
    { [`modelpin_table_last_reload_successful{${GATE}}`]: always(0) },
  ],
  ['one request in 10 fails', ['ModelpinRequestsFailing'], { [requests('timeout')]: perMinute(11) }],
  ['a model has no backend', ['ModelpinModelUnavailable'], { [READY]: changing(10, 1, 0) }],
  ['a server has no gate', ['ModelpinGateMissing'], { [gateProblem('NotGated')]: always(1) }],
  ['a label is misspelt', ['ModelpinGateMislabelled'], { [gateProblem('GateMislabelled')]: always(1) }],
  ["Ollama's image is outside runtimeVersion", ['ModelpinGateHeldBack'], { [gateProblem('GateHeldBack')]: always(1) }],
  ['gates are not restarted after an upgrade', ['ModelpinGateOutdated'], { [gateProblem('GateOutdated')]: always(1) }],
  ['a watch stays down', ['ModelpinOperatorDown'], { [SYNCED]: changing(10, 1, 0) }],
  ['no operator runs', ['ModelpinOperatorDown'], { [SYNCED]: absent, [READY]: absent, [delivered('one')]: absent }],
  ['a replica drifts', ['ModelpinPinMismatch'], { [DRIFTED]: changing(10, 0, 1) }],
  ['a sidecar meets one mismatch', ['ModelpinPinMismatch'], { [MISMATCHES]: changing(10, 0, 1) }],
  ['a model has always run on the CPU', [], { [ON_GPU]: always(0), [PROBED_ON_GPU]: always(0) }],
  ['a model that never fitted is split anew', [], { [ON_GPU]: changing(10, 63, 58) }],
  ['a model is unloaded', [], { [PROBED_ON_GPU]: changing(10, 100, undefined) }],
  ['a model no longer fits the GPU', ['ModelpinModelLeftGpu'], { [ON_GPU]: changing(10, 100, 80) }],
  ['a split model falls to the CPU', ['ModelpinModelLeftGpu'], { [PROBED_ON_GPU]: changing(10, 63, 0) }],
  ['a new table never arrives', ['ModelpinTableStale'], NEW_TABLE],
  ['a sidecar refuses its table', ['ModelpinTableStale'], { [RELOADED]: changing(5, 1, 0) }],
  ['a table cannot be written', ['ModelpinReconcileErrors'], { [ERRORS]: perMinute(2) }],
  ['the certificate is not renewed', ['ModelpinCertificateExpiring'], { [EXPIRY]: expiresIn(20) }],
].map(([name, fires, series]) => ({ name, fires, series: { ...WELL, ...series } }));
