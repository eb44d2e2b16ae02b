// What the hooks of a gated pod and its gate agree on.

/** On the gate's admin port. It answers when the gate has drained, and changes nothing, as anyone may call it. */
export const DRAINED_PATH = '/drained';
/** Its parameter: a URL on the pod, to which the kubelet is sent afterwards. Its host is not read. */
export const NEXT_PARAMETER = 'next';

/** In `--drain-dir`. The gate's own hook writes it, when the kubelet begins to stop the pod. */
export const STOPPING_FILE = 'stopping';
/** In `--drain-dir`. The gate writes it, for a hook that is a shell script. */
export const DRAINED_FILE = 'drained';

/** The server's hook also runs when only its container restarts. It waits this long to hear that the pod stops. */
export const NOTICE_SECONDS = 5;
/** Long enough for Services and Ingresses to stop sending new connections. */
export const DEFAULT_DELAY_SECONDS = 5;
