export const EVENT_STREAM = 'text/event-stream';

/** One server-sent event. JSON has no raw line break, so the data is always one line. */
export function event(data: object, name?: string): string {
  return `${name ? `event: ${name}\n` : ''}data: ${JSON.stringify(data)}\n\n`;
}

/** A comment, which every reader of events skips. */
export const PING = ': ping\n\n';
