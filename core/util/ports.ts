import { splitList } from './text.ts';

export const OLLAMA_PORT = 11434;
export const LLAMA_SERVER_PORT = 8080;

/** Whether a list of ports and ranges, such as `80,4000-4100`, has this port. */
export function listsPort(list: string, port: number): boolean {
  return splitList(list).some((entry) => {
    const [from, to = from] = entry.split('-');
    return Number(from) <= port && port <= Number(to);
  });
}
