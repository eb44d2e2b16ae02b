import { formatBytes } from '../core/util/bytes.ts';
import { printable } from './printable.ts';

export interface TaskState {
  /** A few words, such as `from registry.example.com/models/llama`. */
  status: string;
  bytesDone?: number | undefined;
  bytesTotal?: number | undefined;
}

/** Tasks are told apart by their labels. Any text may be someone else's. */
export type Progress = ReturnType<typeof createProgress>;

export interface Terminal {
  isTTY?: boolean;
  columns?: number;
  rows?: number;
  write(text: string): unknown;
}

interface Task extends TaskState {
  label: string;
  /** The last few seconds' counts, oldest first. */
  samples: { at: number; bytes: number }[];
  printedAt: number;
}

const REDRAW_MS = 100;
const PLAIN_LINE_MS = 10_000;
const RATE_WINDOW_MS = 5000;
const BAR_WIDTH = 20;
const MAX_LABEL_WIDTH = 40;

/** From the second column: tmux saves the screen in its history when it is cleared from the top left corner. */
const CLEAR_BELOW = '\r\x1b[K\x1b[C\x1b[J\r';
/** Wide characters take more columns than they count for, and a row that wrapped could not be erased. */
export const unwrapped = (text: string): string => `\x1b[?7l${text}\x1b[?7h`;

/** Bars on a terminal. Elsewhere, a line when a task's status changes, and one every 10 s while it lasts. */
export function createProgress(out: Terminal = process.stderr) {
  const live = Boolean(out.isTTY) && process.env.TERM !== 'dumb';
  const tasks = new Map<string, Task>();
  const timer = setInterval(tick, live ? REDRAW_MS : 1000).unref();

  function tick(): void {
    const now = Date.now();
    for (const task of tasks.values()) {
      task.samples = task.samples.filter(({ at }) => at >= now - RATE_WINDOW_MS);
      task.samples.push({ at: now, bytes: task.bytesDone ?? 0 });
      if (!live && now - task.printedAt >= PLAIN_LINE_MS) printLine(task);
    }
    if (live && tasks.size > 0) draw();
  }

  function printLine(task: Task): void {
    task.printedAt = Date.now();
    const words = [printable(task.status), amountOf(task), rateOf(task)].filter(Boolean);
    out.write(`${printable(task.label)}: ${words.join(', ')}\n`);
  }

  /** The cursor rests on the first row, so that the rows can be erased however a resize has rewrapped them. */
  function draw(above = ''): void {
    const rows = formatRows([...tasks.values()], (out.columns || 80) - 1, Math.max(1, (out.rows || 24) - 1));
    const back = rows.length > 1 ? `\x1b[${rows.length - 1}A` : '';
    out.write(`${CLEAR_BELOW}${above}${unwrapped(rows.join('\n'))}${back}\r`);
  }

  return {
    /** Adds the task if it is new. Cheap enough to call for each chunk. */
    update(label: string, { status, bytesDone, bytesTotal }: TaskState): void {
      const before = tasks.get(label);
      // A download that resumes or starts again would show as a burst, or as a negative rate.
      const continues = before?.status === status && (bytesDone ?? 0) >= (before.bytesDone ?? 0);
      const samples = continues ? before.samples : [];
      const task = { label, status, bytesDone, bytesTotal, samples, printedAt: before?.printedAt ?? 0 };
      tasks.set(label, task);
      if (!live && before?.status !== status) printLine(task);
    },
    /** Removes the task's row, and prints `label: outcome` if there is one. */
    finish(label: string, outcome?: string): void {
      tasks.delete(label);
      const line = outcome === undefined ? '' : `${printable(label)}: ${printable(outcome)}\n`;
      if (live) draw(line);
      else if (line) out.write(line);
    },
    /** Removes every row. Print nothing else on the terminal while there is one. */
    close(): void {
      clearInterval(timer);
      if (live && tasks.size > 0) out.write(CLEAR_BELOW);
      tasks.clear();
    },
  };
}

function formatRows(tasks: Task[], width: number, height: number): string[] {
  const shown = tasks.length > height ? tasks.slice(0, height - 1) : tasks;
  const longest = Math.max(0, ...shown.map(({ label }) => printable(label).length));
  const labelWidth = Math.min(longest, MAX_LABEL_WIDTH, Math.floor(width / 2));
  const rows = shown.map((task) => formatRow(task, labelWidth, width));
  if (shown.length < tasks.length) rows.push(`and ${tasks.length - shown.length} more`);
  return rows.map((row) => fit(row, width));
}

/** A narrow terminal loses the status first, then the bar, the rate and the bytes. */
function formatRow(task: Task, labelWidth: number, width: number): string {
  const label = fit(printable(task.label), labelWidth).padEnd(labelWidth);
  const status = printable(task.status);
  if (!task.bytesTotal) return [label, status, amountOf(task)].filter(Boolean).join('  ');

  const share = Math.min(1, (task.bytesDone ?? 0) / task.bytesTotal);
  const percent = `${Math.floor(share * 100)}%`.padStart(4);
  const figures = [amountOf(task).padStart(16), rateOf(task).padStart(8)];
  const room = (): number => width - [label, percent, ...figures].join('  ').length;
  const barWidth = Math.min(BAR_WIDTH, room() - 4);
  while (figures.length > 0 && room() < 0) figures.pop();
  const bar = barWidth >= 5 && `[${'='.repeat(Math.floor(share * barWidth)).padEnd(barWidth)}]`;
  const row = [label, percent, bar, ...figures].filter(Boolean).join('  ');
  return bar && width - row.length >= 10 ? `${row}  ${status}` : row;
}

function amountOf({ bytesDone = 0, bytesTotal }: TaskState): string {
  if (bytesTotal) return `${formatBytes(bytesDone)} of ${formatBytes(bytesTotal)}`;
  return bytesDone > 0 ? formatBytes(bytesDone) : '';
}

function rateOf({ samples, bytesTotal }: Task): string {
  const [first, last] = [samples[0], samples.at(-1)];
  if (!bytesTotal || !first || !last || last.at === first.at) return '';
  return `${formatBytes(((last.bytes - first.bytes) * 1000) / (last.at - first.at))}/s`;
}

export function fit(text: string, width: number): string {
  return text.length > width ? `${text.slice(0, Math.max(0, width - 1)).toWellFormed()}…` : text;
}
