import { unwrapped } from '../progress.ts';
import type { Size } from './table.ts';

/** The alternate screen, with no cursor. */
const ENTER = '\x1b[?1049h\x1b[?25l';
const LEAVE = '\x1b[?25h\x1b[?1049l';
/** In raw mode Ctrl-C and Ctrl-D are keys like any other. */
const QUIT_KEYS = ['q', 'Q', '\x03', '\x04'];
const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT'] as const;

export interface Screen {
  /** Aborts when the user leaves. */
  signal: AbortSignal;
  draw(): void;
  /** Gives the terminal back as it was. */
  close(): void;
}

/** Takes over the terminal, and shows what `render` gives for its size. */
export function openScreen(render: (size: Size) => string[]): Screen {
  const { stdin, stdout } = process;
  const leaving = new AbortController();
  const leave = (): void => leaving.abort();
  const onKeys = (keys: Buffer): void => {
    if (QUIT_KEYS.some((key) => keys.includes(key))) leave();
  };
  let shown: string[] = [];

  /** Only the rows that changed are written, each over its old text, so nothing flickers. */
  function draw(): void {
    // Erasing from a full row's end would take its last character.
    const size = { columns: (stdout.columns || 80) - 1, rows: stdout.rows || 24 };
    const lines = render(size);
    const rows = Array.from({ length: size.rows }, (_, index) => lines[index] ?? '');
    const changes = rows.map((row, index) => (row === shown[index] ? '' : `\x1b[${index + 1}H${row}\x1b[K`)).join('');
    if (changes) stdout.write(unwrapped(changes));
    shown = rows;
  }

  function redraw(): void {
    shown = [];
    draw();
  }

  function close(): void {
    leave();
    process.off('exit', close);
    for (const name of SIGNALS) process.off(name, leave);
    stdout.off('resize', redraw).write(LEAVE);
    if (stdin.isTTY) stdin.off('data', onKeys).setRawMode(false).pause();
  }

  // An uncaught error is printed after this, and so on the usual screen.
  process.once('exit', close);
  for (const name of SIGNALS) process.once(name, leave);
  // Both fail once the terminal has gone.
  if (stdin.isTTY) stdin.on('error', leave).setRawMode(true).on('data', onKeys);
  stdout.prependListener('error', leave).on('resize', redraw).write(ENTER);
  return { signal: leaving.signal, draw, close };
}
