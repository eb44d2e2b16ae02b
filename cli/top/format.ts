import { basename } from 'node:path';
import type { CallerUse, RequestGroup } from '../../core/pod/activity.ts';
import { formatBytes } from '../../core/util/bytes.ts';
import { sum } from '../../core/util/sum.ts';
import { count } from '../manifests/problem.ts';
import { printable } from '../printable.ts';
import { fit } from '../progress.ts';
import type { GateFinder, GateReport } from './gates.ts';
import { type Column, drawTables, type Size, type Table } from './table.ts';

type Part = Pick<Table, 'rows' | 'omitted'>;

const name = (title: string): Column => ({ title, kind: 'name' });
const number = (title: string): Column => ({ title, kind: 'number' });
const text = (title: string): Column => ({ title, kind: 'text' });

/** The report's lines, at most as many and as long as `size` has room for. `note` ends the first. */
export function formatTables(gates: readonly GateReport[], finder: GateFinder, size: Size, note = ''): string[] {
  const total = (key: 'running' | 'waiting') => sum(gates.map((gate) => gate[key]?.requests ?? 0));
  const unread = gates.filter(({ running }) => !running).length;
  const totals = `${total('running')} running, ${total('waiting')} waiting${unread > 0 ? `, ${count(unread, 'gate')} not read` : ''}`;
  const title = gates.length > 0 ? `${count(gates.length, 'gate')}: ${totals}` : noGate(finder);
  const tables = tablesOf(gates).filter(({ rows }) => rows.length > 0);
  return [fit(printable(title + note), size.columns), ...drawTables(tables, { ...size, rows: size.rows - 1 })];
}

export function noGate({ where, hint }: GateFinder): string {
  return `no gate runs ${where}: ${hint}`;
}

function tablesOf(gates: readonly GateReport[]): Table[] {
  /** Among several gates, each row begins with its own. */
  function table(columns: Column[], partOf: (gate: GateReport) => Part | null): Table {
    const several = gates.length > 1;
    const parts = gates.map((gate) => ({ lead: several ? [nameOf(gate)] : [], ...partOf(gate) }));
    return {
      columns: several ? [name('GATE'), ...columns] : columns,
      rows: parts.flatMap(({ lead, rows = [] }) => rows.map((row) => [...lead, ...row])),
      omitted: sum(parts.map(({ omitted = 0 }) => omitted)),
    };
  }
  function requests(key: 'running' | 'waiting'): Table {
    const limited = gates.some((gate) => gate[key]?.rows.some(({ maxRunning }) => maxRunning !== null));
    const numbers = ['PRIORITY', 'REQUESTS', 'LONGEST', ...(limited ? ['MAX RUNNING'] : [])];
    const cellsOf = ({ caller, model, priority, requests, longestSeconds, maxRunning }: RequestGroup) => [
      ...[caller, model, String(priority ?? 'background'), String(requests), age(longestSeconds)],
      ...(limited ? [String(maxRunning ?? 'none')] : []),
    ];
    const columns = [name(key.toUpperCase()), name('MODEL'), ...numbers.map(number)];
    return table(columns, (gate) => partFrom(gate[key], (row) => [cellsOf(row)]));
  }
  // A gate with a problem goes first, so that a short terminal shows it.
  const troubledFirst = gates.toSorted((a, b) => Number(a.state === 'Ready') - Number(b.state === 'Ready'));
  return [
    {
      columns: [name('GATE'), name('BACKEND'), text('STATE'), text('SERVER')],
      rows: troubledFirst.map(gateRow),
      omitted: 0,
    },
    table([name('LOADED'), number('SIZE'), number('ON GPU'), number('CONTEXT')], ({ loaded }) =>
      partFrom(loaded, ({ model, bytes, gpuPercent, contextTokens }) => [
        [
          model,
          bytes === null ? 'unknown' : formatBytes(bytes),
          gpuPercent === null ? 'unknown' : `${gpuPercent}%`,
          String(contextTokens ?? 'unknown'),
        ],
      ]),
    ),
    requests('running'),
    requests('waiting'),
    table(
      [name('TODAY (UTC)'), name('MODEL'), ...['REQUESTS', 'PROMPT', 'OUTPUT', 'DAILY LIMIT'].map(number)],
      ({ today }) => partFrom(today, useRows),
    ),
  ];
}

function partFrom<Row>(list: { rows: Row[]; omitted: number } | null, rowsOf: (row: Row) => string[][]): Part | null {
  return list && { rows: list.rows.flatMap(rowsOf), omitted: list.omitted };
}

function nameOf({ namespace, pod, port, socket }: GateReport): string {
  if (pod !== null) return `${namespace}/${pod}`;
  return port === null ? `socket ${basename(socket ?? '')}` : `port ${port}`;
}

function gateRow(gate: GateReport): string[] {
  const { backend, state, message, server } = gate;
  return [nameOf(gate), backend ?? '', state, message ?? `${server?.name} ${server?.version}`];
}

/** The limit is on all of a caller's models together, so it stands on the first row alone. */
function useRows({ caller, tokens, tokensPerDay, models }: CallerUse): string[][] {
  // Rounded down, so that 100% means that the limit is reached.
  const limit =
    tokensPerDay === null ? 'none' : `${Math.floor((100 * tokens) / tokensPerDay)}% of ${amount(tokensPerDay)}`;
  const rows = models.rows.map(({ model, requests, promptTokens, outputTokens }, index) => [
    caller,
    model,
    ...[requests, promptTokens, outputTokens].map(amount),
    index === 0 ? limit : '',
  ]);
  return models.omitted > 0 ? [...rows, [caller, `and ${models.omitted} more`]] : rows;
}

const COMPACT = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

function amount(value: number): string {
  return value < 10_000 ? String(value) : COMPACT.format(value);
}

function age(seconds: number): string {
  const [whole, minutes] = [Math.floor(seconds), Math.floor(seconds / 60)];
  if (minutes === 0) return `${whole}s`;
  return minutes < 60 ? `${minutes}m${whole % 60}s` : `${Math.floor(minutes / 60)}h${minutes % 60}m`;
}
