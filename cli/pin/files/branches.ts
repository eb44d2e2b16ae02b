// The branches that `pin --update` follows. `delivery.repositories` has only commits, so an annotation keeps them.
import { splitList } from '../../../core/util/text.ts';
import { MAIN_BRANCH } from './spec.ts';

/** `ORG/REPO@BRANCH`, with commas between. Any other repository follows `main`. */
export const FOLLOW_ANNOTATION = 'modelpin.dev/follow';

/** `revisions` are by ORG/REPO. A commit is no branch. */
export function followAnnotations(revisions: ReadonlyMap<string, string>): Record<string, string> | undefined {
  const branches = [...revisions].filter(
    ([, revision]) => revision !== MAIN_BRANCH && !/^[0-9a-f]{40}$/.test(revision),
  );
  return branches.length > 0 ? { [FOLLOW_ANNOTATION]: branches.map((each) => each.join('@')).join(',') } : undefined;
}

/** Throws for an entry that names none of the pin's repositories, since its own would silently follow `main`. */
export function parseBranches(annotation: string, repositories: readonly string[]): Map<string, string> {
  return new Map(
    splitList(annotation).map((entry) => {
      const [, repository = '', branch] = /^(?:hf:\/\/)?([^@]+)@(.+)$/.exec(entry) ?? [];
      if (branch && repositories.includes(repository)) return [repository, branch];
      throw new Error(`${FOLLOW_ANNOTATION} has ${entry}, which must be ORG/REPO@BRANCH for a repository of the pin`);
    }),
  );
}
