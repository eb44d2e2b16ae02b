import { align } from '../columns.ts';
import { printable } from '../printable.ts';

/** One line of a tree. Its cells line up with those of its siblings. */
export interface Branch {
  cells: string[];
  children?: Branch[];
}

/** Every cell is made printable here, so no text from the cluster can steer the terminal or forge a line. */
export function drawTree(heading: string, branches: readonly Branch[]): string {
  return [printable(heading), ...draw(branches)].join('\n');
}

function draw(branches: readonly Branch[]): string[] {
  const rows = align(branches.map(({ cells }) => cells.map(printable)));
  return branches.flatMap(({ children = [] }, index) => {
    const [fork, stem] = index === branches.length - 1 ? ['└─ ', '   '] : ['├─ ', '│  '];
    return [fork + rows[index], ...draw(children).map((line) => stem + line)];
  });
}
