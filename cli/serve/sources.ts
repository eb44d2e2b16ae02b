import { readFile } from 'node:fs/promises';
import { parseTable, type Table } from '../../core/table/table.ts';
import { messageOf } from '../../core/util/errors.ts';
import type { Followed } from '../../core/util/follow.ts';
import { decodeText } from '../../core/util/text.ts';

export interface TableSource extends Followed<Table> {
  /** Whether to start without a table, and answer 503 until there is one. */
  mayStartEmpty: boolean;
}

export function tableFile(path: string): TableSource {
  return { ...textFile(path, parseTable), mayStartEmpty: true };
}

export function tokenFile(path: string): Followed<string> {
  return textFile(path, (text) => {
    const token = text.trim();
    if (/^[!-~]+$/.test(token)) return token;
    throw new Error('must hold one token: a line of ASCII with no spaces');
  });
}

function textFile<T>(path: string, parse: (text: string) => T): Followed<T> {
  async function read(): Promise<T> {
    try {
      const text = decodeText(await readFile(path));
      if (text === undefined) throw new Error('not UTF-8 text');
      return parse(text);
    } catch (error) {
      throw new Error(`${path}: ${messageOf(error)}`);
    }
  }
  return { files: () => [path], read };
}
