import { waitFor } from '../../scripts/lab/wait.ts';

/**
 * A proxy's log lines for the requests that match, once there are at least `count`. A request is logged just after its
 * client has the answer, and a line about something else, such as a replaced runner, may come at any time.
 */
export function loggedRequests({ logs }, count, matches = () => true) {
  return waitFor(`${count} request(s) in the log`, () => {
    const lines = logs.filter((line) => line.msg === 'request' && matches(line));
    if (lines.length < count) throw new Error(JSON.stringify(logs.slice(-10)));
    return lines;
  });
}

/** The log line of the request that had this answer. */
export async function loggedRequest(proxy, { headers }) {
  const [line] = await loggedRequests(proxy, 1, ({ requestId }) => requestId === headers['modelpin-request-id']);
  return line;
}
